// One camera, large, with its figures or its editor.

const unsaved = new Map(); // editors that were left with changes, by camera

const cameraView = {
  element: find("#camera"),
  view: new View({isLarge: true}),

  show(asked) {
    Object.assign(this, {name: asked.get("camera"), edits: asked.has("edit"), camera: null, problem: ""});
    write(find("h2", this.element), this.name).focus({preventScroll: true});
    write(find("#pointer"), "");
    find("#edit").href = `${address("", {camera: this.name})}&edit`;
    find("#to-events").href = address("events", {stream: this.name});
    find("#to-history").href = address("history", {stream: this.name});
    this.readFor = null;
    shownViews.add(this.view);
    this.update();
  },

  hide() {
    shownViews.delete(this.view);
    if (this.editor?.draft.isChanged) unsaved.set(this.name, this.editor);
    this.editor?.detach();
    this.editor = null;
  },

  async read(life) {
    const visit = this.readFor = {life};
    try {
      const camera = await requestJson(cameraPath(this.name));
      if (visit === this.readFor) Object.assign(this, {camera, problem: ""});
    } catch (error) {
      if (visit === this.readFor) this.problem = error.message;
      if (!error.status) this.readFor = null;
      return;
    }
    if (visit === this.readFor && !this.element.hidden) this.update();
  },

  update() {
    const stream = run.streams.get(this.name), {state} = stream ? stateOf(stream) : {state: ""};
    find(".split", this.element).hidden = !stream;
    write(find(".empty", this.element), stream || !run.about ? "" : "The run has no camera of this name. It may have been removed.");
    write(find(".state", this.element), state).parentElement.dataset.state = state;
    if (!stream) return void (this.view.isRunning = false);
    this.view.follow(stream);
    if (run.status === "live" && this.readFor?.life !== stream.life) this.read(stream.life);
    find("#facts").hidden = this.edits;
    find("#editor").hidden = !this.edits;
    if (this.edits) this.openEditor();
    else this.showFacts(stream, state === "running");
  },

  openEditor() {
    if (this.editor) return;
    const wait = !this.camera ? this.problem || "Loading…"
      : !this.camera.choices.conf ? "This model finds no boxes, so there is nothing to count."
      : !this.view.picture ? "The editor opens once the camera gives a picture." : "";
    if (wait) return find("#editor").replaceChildren(quiet(wait));
    this.editor = unsaved.get(this.name) ?? new Editor(this.view, this.camera);
    unsaved.delete(this.name);
    find("#editor").replaceChildren(this.editor.element);
    this.editor.attach();
  },

  showFacts(stream, isRunning) {
    const facts = find("#facts"), {picture} = this.view, counts = countsOf(stream);
    const rows = (list, pairs) => {
      if (same(list.pairs, pairs)) return;
      list.pairs = pairs;
      list.replaceChildren(...pairs.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
    };
    write(find(".alerts", facts), alertsOf(stream));
    write(find(".notes", facts), [...this.camera?.notes ?? [], unsaved.has(this.name) ? "The editor has changes that are not saved." : ""].join("\n").trim());
    rows(find("dl.counts", facts), counts);
    find("#no-counts").hidden = counts.length > 0;
    rows(find("dl.figures", facts), [
      ["Address", this.camera?.address ?? "–"],
      ["Picture", picture ? `${picture.width} × ${picture.height}` : "–"],
      ["Rate", isRunning && stream.rate !== null ? `${number(stream.rate, 1)} fps` : "–"],
      ["Delay", isRunning && stream.delivered ? `${number(stream.recent_latency_ms)} ms` : "–"],
      ["Frames analysed", number(stream.delivered)],
      ["Frames dropped", number(stream.dropped)],
      ["Reconnections", number(stream.reconnects)],
    ]);
    find("#edit").hidden = this.camera?.choices.conf === null;
    find("#correct").hidden = !(run.about.allows_changes && this.camera?.address);
    find("#remove").hidden = !(run.about.allows_changes && stream.live);
  },

  // In the camera's own pixels and in fractions, as zones and lines take them.
  showCoordinates(event) {
    const {picture} = this.view, [x, y] = this.view.fractionsAt(event);
    const pixels = `[${Math.round(x * picture.width)}, ${Math.round(y * picture.height)}]`;
    write(find("#pointer"), `${pixels} or [${x.toFixed(3)}, ${y.toFixed(3)}]`);
  },

  async remove() {
    const {name} = this, returns = this.camera?.in_config ? " It is in the config, so it comes back at a restart." : "";
    if (!await ask(`Remove ${name}?${returns}`, "Remove")) return;
    try {
      await change("DELETE", cameraPath(name));
    } catch (error) {
      return ask(error.message);
    }
    unsaved.delete(name);
    await readOverview().catch(() => {});
    location.replace("#");
  },
};

find("#large").append(cameraView.view.element);
find("#correct").onclick = () => correctLogin(cameraView.name, cameraView.camera).then(() => { cameraView.readFor = null; });
find("#remove").onclick = () => cameraView.remove();
for (const type of ["pointerdown", "pointermove"]) {
  cameraView.view.stage.addEventListener(type, event => cameraView.showCoordinates(event));
}
find("#layers").append(...LAYERS.map(name => element("label", {className: "tick"},
  element("input", {type: "checkbox", name, checked: layers.has(name), onchange: ({target}) => {
    layers[target.checked ? "add" : "delete"](name);
    localStorage[`hide ${name}`] = target.checked ? "no" : "yes";
    cameraView.view.draw();
  }}), name[0].toUpperCase() + name.slice(1))));
addEventListener("beforeunload", event => {
  if (unsaved.size || cameraView.editor?.draft.isChanged) event.preventDefault();
});
