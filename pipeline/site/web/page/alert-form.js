// An alert in words, and the form that adds or changes one.

const CONDITIONS = {
  any: "something crosses it",
  in: "something crosses it inward",
  out: "something crosses it outward",
  more_than: "more than a number are inside",
  fewer_than: "fewer than a number are inside",
  longer_than: "something stays too long",
  faster_than: "something is too fast",
};
// For each condition that has an amount: its label, and the limits and first value of its field.
const AMOUNTS = {
  more_than: ["Number", {min: 0, step: 1, value: 0}],
  fewer_than: ["Number", {min: 1, step: 1, value: 1}],
  longer_than: ["Seconds", {min: 0, step: "any", value: 30}],
  faster_than: ["Speed in km/h", {min: 0, step: "any", value: 30}],
};
const USUAL_WAIT_S = {more_than: 1, fewer_than: 1, faster_than: 0.3, down: 5}; // as in config/alerts.py

function conditionOf(alert) {
  if (alert.line) return alert.direction ?? "any";
  return ["down", ...Object.keys(AMOUNTS)].find(key => key in alert) ?? "more_than";
}

function describeAlert(alert) {
  const when = conditionOf(alert), amount = alert[when] ?? 0, wait = alert.for ?? USUAL_WAIT_S[when];
  const condition = {
    more_than: `more than ${amount}`, fewer_than: `fewer than ${amount}`, longer_than: `stays over ${amount} s`,
    faster_than: `over ${amount} km/h`, down: "camera down",
  }[when] ?? `crossed ${alert.direction ?? "either way"}`;
  return [
    wait ? `${condition} for ${wait} s` : condition,
    alert.classes && `only ${alert.classes.join(" or ")}`,
    alert.hours && `during ${alert.hours}`,
    alert.cooldown && `then quiet for ${alert.cooldown} s`,
  ].filter(Boolean).join(", ");
}

// Changes the draft's alert of this name, or adds it. What the form does not show stays as it is.
function editAlert(draft, title, alert = draft.alerts[title]) {
  const dialog = find("#new-alert"), {name, when, amount, wait, cooldown, hours} = find("form", dialog).elements;
  const isNew = alert !== draft.alerts[title], was = conditionOf(alert), {shared, settings} = draft.camera;
  const offered = alert.line ? ["any", "in", "out"]
    : ["more_than", "fewer_than", alert.zone && "longer_than", (settings.ground ?? shared.ground) && "faster_than"];
  offer(when, offered.filter(Boolean).map(key => [key, CONDITIONS[key]]), was);
  (when.onchange = () => {
    const [label = "", field] = AMOUNTS[when.value] ?? [];
    find("#amount").hidden = amount.disabled = !field;
    find("#wait").hidden = wait.disabled = !(when.value in USUAL_WAIT_S);
    write(find("#amount span"), label);
    Object.assign(amount, field, when.value in alert && {value: alert[when.value]});
    wait.value = alert.for ?? USUAL_WAIT_S[when.value] ?? 0;
  })();
  [name.value, cooldown.value, hours.value] = [title, alert.cooldown ?? 0, alert.hours ?? ""];
  dialog.ariaLabel = isNew ? "Add an alert" : "Edit an alert";
  write(find(".main", dialog), isNew ? "Add" : "Change");
  write(find(".quiet", dialog), [
    `Hours are in ${run.about.timezone}.`,
    run.about.clip_after === null ? "The run has no --clips, so alerts get no picture or clip." : "",
  ].join(" "));
  return fillIn(dialog, given => {
    const chosen = given.name.trim(), isTaken = (isNew || chosen !== title) && draft.hasAlert(chosen);
    if (!chosen || isTaken) throw new Error("Give a name that no other alert has.");
    const changed = {
      line: alert.line, zone: alert.zone, classes: alert.classes,
      direction: alert.line && given.when !== "any" ? given.when : undefined,
      [given.when]: given.amount && Number(given.amount),
      hours: given.hours.trim() || undefined,
      for: given.wait && Number(given.wait),
      cooldown: Number(given.cooldown) || undefined,
    };
    if (!isNew) delete draft.alerts[title];
    draft.alerts[chosen] = JSON.parse(JSON.stringify(changed)); // without what is undefined
  });
}
