// Events, newest first.

const ALERT_ENDS = {stopped: "the run stopped", restart: "the run was restarted", changed: "it was changed"};

function describeEvent(event) {
  const who = event.label ? `${event.label} #${event.track_id}` : "";
  if (event.type === "alert") {
    const details = [who, event.line && `crossed ${event.line} (${event.direction})`,
      "count" in event && `${event.count} ${event.zone ? `in ${event.zone}` : "seen"}`,
      event.dwell && `for ${number(event.dwell)} s`, event.speed && `at ${number(event.speed)} km/h`,
      event.state === "ended" && event.seconds !== undefined && `after ${number(event.seconds, 1)} s`,
      ALERT_ENDS[event.cause] ?? event.cause].filter(Boolean).join(" ");
    return `Alert ${event.name} ${event.state}${details && `: ${details}`}`;
  }
  if (event.type === "crossed") return `${who} crossed ${event.line} (${event.direction})`;
  if (event.type === "entered") return `${who} entered ${event.zone}`;
  if (event.type === "left") return `${who} left ${event.zone} after ${number(event.dwell, 1)} s`;
  if (event.type === "stayed") return `${who} was still in ${event.zone} at the end, after ${number(event.dwell, 1)} s`;
  if (event.type === "ended" && "seconds" in event) {
    const answers = Object.entries(event.data ?? {}).filter(([, value]) => typeof value === "string").map(pair => pair.join(" "));
    return [`${who} was seen for ${number(event.seconds, 1)} s`, event.zones && `in ${event.zones}`, ...answers].filter(Boolean).join(", ");
  }
  if (event.type === "state") return `State: ${event.state}${event.cause ? `, ${event.cause}` : ""}`;
  if (event.type === "gap") return `No picture for ${number(event.seconds, 1)} s: ${event.cause}`;
  const {stream, type, id, utc, frame, time, ...own} = event;
  return `${type} ${JSON.stringify(own)}`;
}

// An object's event comes once it has gone, when there is nothing to see.
const momentOf = event => Date.parse(event.type === "ended" && event.start_utc || event.utc) / 1000;

const eventsView = new Listing("events", {
  filters: ["type"],
  everyMs: 900,
  size: 30,

  note: () => run.about.has_store ? ""
    : "The run has no --store, so only its last 1,000 alerts and 1,000 other events are kept, until it ends.",

  emptyText: ({type, stream, since, until}) => type === "alert" && !stream && !since && !until
    ? "No alerts yet. To set one, open a camera, choose Edit, and pick a line or a zone." : "No events match.",

  rowOf(event) {
    const seconds = Date.parse(event.utc) / 1000, text = describeEvent(event);
    const isStart = event.type === "alert" && event.state === "started";
    const title = `${event.stream}, ${exactTime(seconds)} (${zoneName()}). ${text}`;
    const clip = isStart && event.picture && run.about.clip_after !== null
      && element("button", {className: "clip", onclick: () => play(event, title)},
        thumbnails.of(clipPath(event.picture), seconds), element("span", {}, event.clip ? "▶ Play clip" : "Enlarge"));
    return element("li", {className: isStart ? "started" : ""},
      element("div", {}, element("p", {}, text), timeElement(seconds), " ", streamElement(event.stream)),
      element("div", {className: "actions"}, clip, timelineButton(event.stream, momentOf(event))));
  },
});
