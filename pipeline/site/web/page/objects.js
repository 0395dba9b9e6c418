// Objects, with their best pictures.

const objectName = row => `${row.label} #${row.track_id}`;
const cellsOf = (row, group) => Object.entries(row).filter(([key]) => key.startsWith(`${group}.`))
  .map(([key, value]) => [key.slice(group.length + 1), value]);
const amount = (value, unit) => Number.isFinite(value) ? `${number(value, 1)} ${unit}` : "";
const percent = score => Number.isFinite(score) ? `${number(100 * score)}%` : "";
const answersOf = row => cellsOf(row, "data").filter(([, value]) => typeof value === "string");

// Pairs of a name and a text, for all that its row says.
function factsOf(row) {
  const time = utc => Date.parse(utc) ? `${exactTime(Date.parse(utc) / 1000)} (${zoneName()})` : "";
  return [
    ["Camera", row.stream], ["First seen", time(row.start_utc)], ["Last seen", time(row.end_utc)],
    ["Seen for", amount(row.seconds, "s")], ["Score", percent(row.score)], ["Has moved", row.moved ? "yes" : "no"],
    ["Mean speed", amount(row.speed, "km/h")], ["Top speed", amount(row.top_speed, "km/h")], ["Zones", row.zones],
    ...cellsOf(row, "dwell").map(([zone, seconds]) => [`In ${zone}`, seconds && amount(seconds, "s")]),
    ...cellsOf(row, "in").map(([line, count]) => [`Crossed ${line}`, (count || row[`out.${line}`]) && `${count} in, ${row[`out.${line}`] ?? 0} out`]),
    ...answersOf(row).map(([name, answer]) => [name, `${answer} ${percent(row[`data.${name}_score`])}`]),
  ].filter(([, text]) => text);
}

function showObject(row, thumbnail) {
  const dialog = find("#object"), [picture, link] = ["img", "a"].map(tag => find(tag, dialog));
  write(find("h3", dialog), objectName(row));
  if (!(picture.hidden = !thumbnail?.src)) picture.src = thumbnail.src;
  find("dl", dialog).replaceChildren(...factsOf(row).flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  Object.assign(link, {hidden: !hasTimeline(row.stream), href: momentAddress(row.stream, Date.parse(row.start_utc) / 1000)});
  link.onclick = find("button", dialog).onclick = () => dialog.close();
  dialog.showModal();
}

const objectsView = new Listing("objects", {
  filters: ["label", "zone"],
  everyMs: 4000,
  size: 60,
  choices: {label: [], zone: []},

  whyUnavailable: () => run.about.has_store ? ""
    : "Objects are kept in a store. Start the run with --store site.db, and with --snapshots snapshots/ for their pictures.",

  note() {
    const isUntracked = run.streams.size && !run.about.is_tracking;
    return [isUntracked && "This run does not track, so it adds no objects. Draw a line or a zone, or start it with --track.",
      !run.about.has_snapshots && "For a picture of each object, start the run with --snapshots snapshots/."].filter(Boolean).join(" ");
  },

  emptyText: filter => Object.values(filter).some(Boolean) ? "No objects match."
    : "No objects yet. A tracked object is listed once it has left the picture.",

  offerChoices(page) {
    if (page?.labels) this.choices = {label: page.labels, zone: page.zones};
    for (const [key, names] of Object.entries(this.choices)) {
      const offered = [...new Set([...names, this.filter[key]])].filter(Boolean);
      offer(this.form.elements[key], [["", "All"], ...offered.map(name => [name, name])], this.filter[key]);
    }
  },

  rowOf(row) {
    const seconds = Date.parse(row.start_utc) / 1000, {has_snapshots: hasSnapshots} = run.about;
    const thumbnail = hasSnapshots && thumbnails.of(`snapshots/${encodeURIComponent(row.id)}`, row.snapshot ? Date.parse(row.utc) / 1000 : 0);
    const summary = [amount(row.seconds, "s"), row.zones, amount(row.speed, "km/h"), ...answersOf(row).map(pair => pair.join(" "))];
    const onclick = () => showObject(row, thumbnail);
    return element("li", {}, thumbnail && element("div", {className: "snapshot", onclick}, thumbnail),
      element("h3", {}, objectName(row)), timeElement(seconds), streamElement(row.stream),
      element("p", {className: "summary"}, summary.filter(Boolean).join(" · ")),
      element("div", {className: "bar"}, element("button", {onclick}, "Details"), timelineButton(row.stream, seconds)));
  },
});
