// Events, newest first.

const EVENTS_ON_A_PAGE = 30;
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

// Asks again while the view is open, and drops an answer that comes after it has moved on.
class Poll {
  constructor(section, everyMs, fetch, show) {
    Object.assign(this, {section, everyMs, fetch, show});
  }

  restart() {
    Object.assign(this, {turn: {}, dueAt: 0});
  }

  async tick() {
    const {turn} = this;
    if (run.status !== "live" || performance.now() < this.dueAt) return;
    this.dueAt = Infinity;
    const [answer, problem] = await this.fetch().then(own => [own, ""], error => [null, error.message]);
    if (turn !== this.turn) return;
    this.dueAt = performance.now() + this.everyMs;
    write(find(".problem", this.section), problem);
    this.show(answer);
  }
}

const eventsView = {
  element: find("#events"),
  form: find("#events form"),
  rows: new Map(),
  pictures: new IntersectionObserver(entries => {
    for (const {target, isIntersecting} of entries) if (isIntersecting) eventsView.showPicture(target);
  }),

  show(asked) {
    this.filter = Object.fromEntries(["stream", "type", "since", "until"].map(key => [key, asked.get(key) ?? ""]));
    this.before = asked.get("before") ?? "";
    for (const key of ["type", "since", "until"]) this.form.elements[key].value = this.filter[key];
    this.poll ??= new Poll(this.element, 900, () => requestJson(
      `history/events?${new URLSearchParams({...this.filter, before: this.before, limit: EVENTS_ON_A_PAGE})}`,
    ), page => this.showPage(page));
    this.poll.restart();
    this.showPage(null);
    this.update();
  },

  hide() {},

  update() {
    const names = [...new Set([...run.streams.keys(), this.filter.stream])].filter(Boolean);
    offer(this.form.elements.stream, [["", "All"], ...names.map(name => [name, name])], this.filter.stream);
    write(find(".about", this.element), run.about && !run.about.has_store
      ? "The run has no --store, so only its last 1,000 alerts and 1,000 other events are kept, until it ends." : "");
    this.poll.tick();
  },

  showPage(page) {
    const rows = new Map(page?.events.map((event, index) =>
      [event.id, this.rows.get(event.id) ?? this.rowOf(event, page.local_times[index])]));
    for (const [id, row] of this.rows) {
      const picture = !rows.has(id) && find("img", row);
      if (picture) this.pictures.unobserve(picture), forgetFile(picture);
    }
    this.rows = rows;
    arrange(find("ol", this.element), [...rows.values()]);
    Object.assign(find("#older"), {hidden: !page?.next, href: address("events", {...this.filter, before: page?.next})});
    Object.assign(find("#newest"), {hidden: !this.before, href: address("events", this.filter)});
    const onlyAlerts = this.filter.type === "alert" && !this.filter.since && !this.filter.until;
    write(find(".empty", this.element), !page || rows.size ? ""
      : onlyAlerts ? "No alerts yet. To set one, open a camera, choose Edit, and pick a line or a zone." : "No events match.");
  },

  rowOf(event, localTime) {
    const time = localTime.slice(0, 19).replace("T", " "), text = describeEvent(event);
    const hasFiles = event.type === "alert" && event.state === "started" && event.picture && run.about.clip_after !== null;
    const picture = hasFiles && element("img", {alt: "", file: event.picture});
    if (picture) this.pictures.observe(picture);
    return element("li", {className: event.type === "alert" && event.state === "started" ? "started" : ""},
      element("div", {}, element("p", {}, text),
        element("time", {dateTime: localTime, title: localTime}, time),
        element("a", {href: address("", {camera: event.stream})}, event.stream)),
      picture && element("button", {className: "clip", onclick: () => play(event, `${event.stream}, ${time}. ${text}`)},
        picture, element("span", {}, event.clip ? "▶ Play clip" : "Enlarge")));
  },

  // The event may be quicker than its picture.
  async showPicture(picture) {
    this.pictures.unobserve(picture);
    for (let tries = 0; tries < 3 && picture.isConnected && !picture.src; tries++) {
      await showFile(picture, picture.file).catch(() => sleep(1000));
    }
    if (!picture.isConnected) forgetFile(picture);
  },
};

eventsView.form.onchange = () => { location.hash = address("events", Object.fromEntries(new FormData(eventsView.form))); };
