// The panel beside the drawing: names, alerts, classes and the threshold, and saving.

const TRIAL_EVERY_MS = 1000, LOWEST_SCORE = 0.05, MOST_CLASSES_SHOWN = 100;
const SKETCH_HINTS = {
  lines: "Drag from one end to the other, or pick both ends.",
  zones: "Pick each corner, and then the first again.",
};
const CONDITIONS = {
  lines: {any: "something crosses it", in: "something crosses it inward", out: "something crosses it outward"},
  zones: {more_than: "more than a number are inside", fewer_than: "fewer than a number are inside", longer_than: "something stays too long"},
};

const button = (text, onclick, more = {}) => element("button", {type: "button", onclick, ...more}, text);
const quiet = text => element("p", {className: "quiet"}, text);

function describeAlert(alert) {
  if (alert.line) return `crossed ${alert.direction ?? "either way"}`;
  if ("longer_than" in alert) return `stays over ${alert.longer_than} s`;
  if ("faster_than" in alert) return `over ${alert.faster_than} km/h`;
  if (alert.down) return "camera down";
  return "fewer_than" in alert ? `fewer than ${alert.fewer_than}` : `more than ${alert.more_than ?? 0}`;
}

class Editor {
  constructor(view, camera) {
    Object.assign(this, {view, name: camera.name, isTrying: false, triedAt: 0});
    for (const part of ["tools", "shapes", "details", "detection"]) this[part] = element("div", {className: part});
    this.effect = element("p", {className: "quiet effect"});
    this.problem = element("p", {className: "problem", role: "alert"});
    this.status = element("p", {className: "status", role: "status"});
    this.keeping = element("p", {className: "keeping"});
    this.yaml = element("textarea", {readOnly: true, rows: 8, wrap: "off", ariaLabel: "YAML"});
    this.saveButton = button("Save", () => this.save(), {className: "main", id: "save"});
    this.element = element("div", {}, this.tools, this.shapes, this.details, this.detection,
      element("details", {}, element("summary", {}, "As YAML"), this.yaml, button("Copy", () => this.copy())),
      this.keeping,
      element("div", {className: "saving"}, this.problem,
        element("div", {className: "bar"}, this.saveButton, button("Close", () => this.close(), {id: "close"}), this.status)));
    this.load(camera);
  }

  load(camera) {
    this.draft = new Draft(camera, this.view.picture);
    const drawing = new Drawing(this.view, this.draft, news => this.update(news));
    this.drawing?.element.replaceWith(drawing.element);
    this.drawing = drawing;
    this.showDetection();
    this.update();
  }

  attach() {
    const {view} = this;
    view.stage.append(this.drawing.element);
    view.isEdited = true;
    view.onDraw = () => { if (!same(view.size, this.drawnAt)) { this.drawnAt = view.size; this.drawing.draw(); } };
    view.shown = found => this.passing(found);
    view.fetch = query => this.fetch(query);
    this.drawnAt = null;
    view.draw();
  }

  detach() {
    this.drawing.element.remove();
    this.view.isEdited = this.isTrying = false;
    for (const name of ["onDraw", "shown", "fetch"]) delete this.view[name];
  }

  // The run reports only what passes now. To see more, the model looks at a picture once again.
  async fetch(query) {
    if (!this.isTrying) return View.prototype.fetch(query);
    if (performance.now() < this.triedAt + TRIAL_EVERY_MS) return null;
    try {
      const picture = await requestJson(`trial?${query}`, {method: "POST", patience: 90000});
      if (picture) this.triedAt = performance.now();
      return picture && {...picture, isTrial: true};
    } catch (error) {
      if (error.status !== 503) Object.assign(this, {isTrying: false, cannotTry: true});
      throw error;
    }
  }

  passing(found) {
    const {picture} = this.view, passing = found.filter(one => this.draft.reports(one, picture));
    const more = picture.isTrial ? ` of the ${number(found.length)} that the model sees.`
      : this.isTrying ? ". Asking the model for the rest…"
      : this.cannotTry ? ". What is left out now shows only after saving." : ".";
    write(this.effect, `${plural(passing.length, "object")} reported${more}`);
    return passing;
  }

  update({isNew} = {}) {
    const focused = this.element.contains(document.activeElement) && document.activeElement.id;
    this.drawing.draw();
    this.showTools();
    this.showShapes();
    this.showDetails();
    this.showResult();
    if (isNew && find("#shape-name") && !matchMedia("(pointer: coarse)").matches) find("#shape-name").select();
    else if (isNew) this.drawing.focus(this.drawing.selected);
    else if (focused) (document.getElementById(focused) ?? find("button", this.tools)).focus({preventScroll: true});
  }

  showResult() {
    const {camera, isChanged, settings} = this.draft, {allows_changes: canSave} = run.about;
    this.yaml.value = cameraYaml(this.name, settings);
    this.saveButton.disabled = !canSave;
    write(this.status, isChanged ? "Not saved yet." : "");
    write(this.problem, "");
    write(this.keeping, [
      ...camera.notes,
      !canSave ? "The run has no token, so nothing can be saved here. Copy the YAML into the config, or start it with PIPELINE_TOKEN set."
        : camera.not_kept ? `${camera.not_kept} To keep them, copy the YAML into the config.`
        : "Saved changes apply at once and survive a restart. If the config changes the same thing later, the config wins.",
    ].filter(Boolean).join("\n")).classList.toggle("rising", Boolean(!canSave || camera.not_kept || camera.notes.length));
    this.view.draw();
  }

  showTools() {
    const {drawing} = this, {sketch} = drawing;
    const adders = Object.entries(KINDS).map(([kind, word]) => button(`+ ${word}`, () => drawing.begin(kind), {id: `add-${kind}`, ariaLabel: `Add ${word}`}));
    this.tools.replaceChildren(...!sketch ? [element("div", {className: "bar"}, ...adders)] : [
      element("div", {className: "bar"},
        sketch.kind !== "lines" && button("Finish", () => drawing.finish({keeps: true}), {id: "finish", disabled: !drawing.canFinish}),
        button("Cancel", () => drawing.finish({keeps: false}))),
      element("p", {role: "status"}, SKETCH_HINTS[sketch.kind] ?? SKETCH_HINTS.zones),
      element("p", {className: "quiet keys"}, "By keyboard: the arrows move, faster with Shift. Space picks, and Enter finishes."),
    ]);
  }

  showShapes() {
    const {drawing, draft} = this;
    this.shapes.replaceChildren(...draft.shapes.map((shape, index) => button(titleOf(shape),
      () => { Object.assign(drawing, {selected: shape, sketch: null}); this.update(); },
      {id: `shape-${index}`, ariaPressed: String(shape === drawing.selected)})));
    if (!draft.shapes.length && !drawing.sketch) {
      this.shapes.append(quiet("A line counts what crosses it, and a zone what is inside. Add one, and draw it on the picture."));
    }
  }

  showDetails() {
    const {drawing, draft} = this, shape = drawing.selected, {shared} = draft.camera;
    const apply = action => () => { action(); this.update(); };
    const alertRow = ([name, alert], isOwn) => element("div", {className: "bar alert"},
      element("span", {}, `Alert ${name}: ${describeAlert(alert)}${isOwn ? "" : " (in the config)"}`),
      isOwn && button("Delete", apply(() => delete draft.alerts[name]), {ariaLabel: `Delete the alert ${name}`}));
    if (!shape) return this.details.replaceChildren(...Object.entries(draft.alerts).map(pair => alertRow(pair, true)));
    const watchers = draft.alertsOn(shape, shared.alerts ?? {}), hasShared = shape.name in byName(shared[shape.kind]);
    const name = element("input", {id: "shape-name", value: shape.name, maxLength: 100, autocomplete: "off",
      disabled: hasShared || watchers.length > 0, oninput: () => this.rename(shape, name)});
    this.details.replaceChildren(...[
      shape.kind !== "ignore" && element("label", {}, "Name", name),
      element("div", {className: "bar"},
        shape.kind === "lines" && button("Turn direction", apply(() => { shape.points = shape.points.toReversed(); }), {id: "turn"}),
        shape.kind !== "ignore" && button("Add alert", () => this.addAlert(shape), {id: "add-alert"}),
        !shape.isShared && button("Delete", apply(() => { draft.remove(shape); drawing.selected = null; }), {id: "delete", className: "danger"})),
      isFixed(shape) ? quiet("The config has this for all cameras, so change it there.")
        : hasShared ? quiet("The config shares this among cameras. Moving it changes it for this one alone.")
        : quiet(shape.kind === "ignore" ? "A box whose centre is in here is dropped."
          : `It counts by the ${shape.more.anchor === "center" ? "centre" : "foot"} of each box. A new name counts from 0.`),
      ...draft.alertsOn(shape).map(pair => alertRow(pair, true)),
      ...watchers.map(pair => alertRow(pair, false)),
    ].filter(Boolean));
  }

  rename(shape, input) {
    const name = input.value.trim();
    const problem = !name ? "Give it a name." : name !== shape.name && this.draft.isNamed(name) ? `${name} is taken.` : "";
    input.setCustomValidity(problem);
    if (!problem) this.draft.rename(shape, name);
    this.drawing.draw();
    this.showShapes();
    this.showResult();
    write(this.problem, problem);
  }

  async addAlert(shape) {
    const dialog = find("#new-alert"), {name, when, amount} = find("form", dialog).elements, {draft} = this;
    const conditions = Object.entries(CONDITIONS[shape.kind]), isLine = shape.kind === "lines";
    offer(when, conditions, conditions[0][0]);
    name.value = `${shape.name} alert`;
    (when.onchange = () => {
      const isTime = when.value === "longer_than";
      find("#amount").hidden = isLine;
      find("#wait").hidden = isLine || isTime;
      write(find("#amount span"), isTime ? "Seconds" : "Number");
      amount.value = isTime ? 30 : when.value === "fewer_than" ? 1 : 0;
      amount.min = when.value === "fewer_than" ? 1 : 0;
    })();
    write(find(".quiet", dialog), run.about.clip_after === null ? "The run has no --clips, so alerts get no picture or clip." : "");
    await fillIn(dialog, given => {
      const title = given.name.trim(), alert = {[KINDS[shape.kind]]: shape.name};
      if (!title || title in byName(draft.alerts, draft.camera.shared.alerts)) throw new Error("Give a name that no other alert has.");
      if (isLine && given.when !== "any") alert.direction = given.when;
      if (!isLine) alert[given.when] = Number(given.amount);
      if (!find("#wait").hidden) alert.for = Number(given.wait);
      if (Number(given.cooldown)) alert.cooldown = Number(given.cooldown);
      if (given.hours.trim()) alert.hours = given.hours.trim();
      draft.alerts[title] = alert;
    });
    this.update();
  }

  showDetection() {
    const {draft} = this, {labels, conf} = draft.camera.choices;
    const tried = () => {
      this.cannotTry ||= !run.about.allows_changes;
      this.isTrying = !this.cannotTry;
      write(threshold, `Threshold: ${draft.conf.toFixed(2)}`);
      write(summary, `Classes: ${[...draft.classes].join(", ") || "all"}`);
      this.showResult();
    };
    const threshold = element("span", {}, `Threshold: ${draft.conf.toFixed(2)}`);
    const summary = element("summary", {}, `Classes: ${[...draft.classes].join(", ") || "all"}`);
    const slider = element("input", {id: "conf", type: "range", min: Math.min(LOWEST_SCORE, draft.conf), max: 0.95, step: 0.01,
      oninput: () => { draft.conf = Number(slider.value); tried(); }});
    slider.value = draft.conf;
    const list = element("div", {className: "classes"});
    const search = element("input", {type: "search", placeholder: "Find a class", ariaLabel: "Find a class", oninput: () => showList()});
    const showList = () => list.replaceChildren(...labels
      .filter(label => label.toLowerCase().includes(search.value.toLowerCase())).slice(0, MOST_CLASSES_SHOWN)
      .map(label => element("label", {className: "tick"}, element("input", {type: "checkbox", value: label, checked: draft.classes.has(label),
        onchange: ({target}) => { draft.classes[target.checked ? "add" : "delete"](label); tried(); }}), label)));
    showList();
    const own = Object.entries(conf).filter(([label]) => label !== "default").map(pair => pair.join(" "));
    this.detection.replaceChildren(element("label", {}, threshold, slider),
      ...own.length ? [quiet(`These keep their own: ${own.join(", ")}.`)] : [],
      element("details", {}, summary, search, list, quiet("With none ticked, all are reported.")), this.effect);
  }

  copy() {
    this.yaml.select();
    // The newer clipboard is only there over HTTPS and on loopback.
    write(this.status, document.execCommand("copy") ? "Copied." : "Selected. Copy it by hand.");
  }

  async save() {
    if (this.isSaving || find("#shape-name")?.reportValidity() === false) return;
    if (!this.draft.isChanged) return write(this.status, "Nothing has changed.");
    this.isSaving = true;
    this.element.inert = true;
    write(this.status, "Saving…");
    try {
      const outcome = await this.send(this.draft.changes, this.draft.camera);
      if (outcome) this.load(await requestJson(cameraPath(this.name)));
      this.isTrying = false;
      write(this.status, outcome ?? "Not saved yet.");
    } catch (error) {
      write(this.status, "Not saved.");
      write(this.problem, error.message.replace(/^The request: (.)/, (_, letter) => letter.toUpperCase()));
    } finally {
      this.isSaving = this.element.inert = false;
      this.saveButton.focus({preventScroll: true});
    }
  }

  async send(changes, seen) {
    try {
      await change("PATCH", cameraPath(this.name), changes, {"If-Match": `"${seen.version}"`});
      return "Saved.";
    } catch (error) {
      if (error.status !== 412) throw error;
    }
    const now = await requestJson(cameraPath(this.name));
    const theirs = Object.entries(differences(seen.settings, now.settings)).flatMap(([key, value]) =>
      BY_NAME.includes(key) ? Object.keys(value).map(name => `the ${key.slice(0, -1)} ${name}`) : [key]);
    const answer = await ask(`Somebody else has changed this camera since you opened it: ${theirs.join(", ")}. `
      + "If you save on top, yours win only where you both changed the same thing.", "Load theirs", "Save mine on top");
    if (answer !== "Save mine on top") return answer && "Loaded their changes.";
    for (const kind of BY_NAME) {
      for (const [name, value] of Object.entries(changes[kind] ?? {})) {
        if (value === null && !(name in byName(now.settings[kind]))) delete changes[kind][name];
      }
      if (changes[kind] && !Object.keys(changes[kind]).length) delete changes[kind];
    }
    return Object.keys(changes).length ? this.send(changes, now) : "Saved.";
  }

  async close() {
    if (this.draft.isChanged && !await ask("Leave without saving your changes?", "Discard them")) return;
    this.load(this.draft.camera);
    location.replace(address("", {camera: this.name}));
  }
}
