// A camera's recordings over time, with its alerts, activity and outages.

const TRACK = {alerts: 2, activity: 16, band: 46, bottom: 66}, SNAP_PIXELS = 10;
const TICK_STEPS = [10, 30, 60, 300, 600, 1800, 3600, 10800, 21600, 43200, 86400, 172800];
const LENGTH_S = {live: 3600, moment: 600}, SKIP_S = 10, EXPORTED_S = 30, WRITTEN_AFTER_S = 2;

const inSeconds = ({since, until, ...more}) => ({...more, since: Date.parse(since) / 1000, until: Date.parse(until) / 1000});
const forInput = seconds => localTime(seconds).replace(" ", "T");
// A time that was not changed stays the one that it was, although the clocks may show it twice.
const typedTime = (text, offered, options) => secondsOf(text) === secondsOf(localTime(offered)) ? offered : secondsOf(text, options);

class Timeline {
  // `goTo` takes seconds since 1970, or null for live.
  constructor(player, goTo) {
    Object.assign(this, {player, element: find("#timeline-template").content.firstElementChild, marks: null});
    this.goTo = at => {
      Object.assign(this, {followsCursor: true, message: ""});
      goTo(at);
    };
    this.track = find(".track", this.element);
    this.zoom = find("#zoom", this.element);
    const actions = {
      "back": () => this.skip(-SKIP_S),
      "forward": () => this.skip(SKIP_S),
      "pause": () => this.togglePause(),
      "go-live": () => this.goTo(null),
      "export": () => this.export(),
      "earlier": () => this.pan(-1),
      "later": () => this.pan(1),
      "last-alert": () => this.goToAlert(-1),
      "next-alert": () => this.goToAlert(1),
      "go-to": () => this.askForTime(),
    };
    for (const [id, action] of Object.entries(actions)) find(`#${id}`, this.element).onclick = action;
    find("#speed", this.element).onchange = ({target}) => player.setSpeed(Number(target.value));
    this.zoom.onchange = () => this.showFrom(this.at - this.length / 2);
    this.track.onpointerdown = event => { this.track.setPointerCapture(event.pointerId); this.pressedX = event.clientX; };
    this.track.onpointermove = event => this.point(event);
    this.track.onpointerup = event => { if (this.pressedX) this.release(this.timeAt(event)); };
    this.track.onpointercancel = () => this.release(this.scrubbed); // such as for a scroll
    this.track.onpointerleave = () => { this.pointed = null; this.readOut(); };
    this.track.onkeydown = event => this.press(event);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  get length() { return Number(this.zoom.value); }
  get at() { return this.scrubbed ?? this.player.at ?? run.about.now; }

  open(stream, at) {
    Object.assign(this, {stream, marks: null, scrubbed: null, pointed: null, message: "", followsCursor: true});
    this.zoom.value = at ? LENGTH_S.moment : LENGTH_S.live;
    this.poll ??= new Poll(this.element, 4000, () => this.fetch(), marks => { this.marks = marks ?? this.marks; this.draw(); });
    this.showFrom((at ?? Infinity) - this.length / 2);
  }

  pan(way) {
    this.followsCursor = false;
    this.showFrom(this.since + way * this.length / 2);
  }

  // It never shows more of the future than a margin.
  showFrom(since) {
    const latest = run.about.now - 0.9 * this.length;
    Object.assign(this, {since: Math.min(since, latest), followsNow: since >= latest});
    this.poll.restart();
    this.poll.tick();
    this.draw();
  }

  async fetch() {
    const query = new URLSearchParams({stream: this.stream, since: isoTime(this.since), until: isoTime(this.since + this.length)});
    const [{spans}, marks] = await Promise.all([requestJson(`recordings?${query}`), requestJson(`history/timeline?${query}`)]);
    const alerts = marks.alerts.map(event => ({event, at: Date.parse(event.utc) / 1000}));
    return {...marks, alerts, spans: spans.map(inSeconds), outages: marks.outages.map(inSeconds), activity: marks.activity.map(inSeconds)};
  }

  update() {
    if (this.followsNow && run.about.now > this.since + 0.98 * this.length) this.showFrom(Infinity);
    write(find(".zone-note", this.element), zoneNote());
    this.poll.tick();
  }

  // For every frame.
  showCursor() {
    const {player, at} = this, isLive = player.at === null, isShown = at >= this.since && Math.min(at, run.about.now) <= this.since + this.length;
    if (this.scrubbed && !player.isLoading && this.scrubbed !== this.previewed) player.playBack(this.stream, this.previewed = this.scrubbed);
    if (!isShown && this.followsCursor) return this.showFrom(at - this.length / 2);
    this.readOut();
    write(find("#clock", this.element), exactTime(at));
    write(find("#pause", this.element), player.isPaused && !isLive ? "▶ Play" : "Pause");
    find("#go-live", this.element).ariaPressed = isLive;
    find("#go-live", this.element).hidden = !run.streams.has(this.stream);
    for (const id of ["forward", "speed"]) find(`#${id}`, this.element).disabled = isLive;
    Object.assign(this.track, {ariaValueNow: Math.floor(at), ariaValueText: exactTime(at)});
    this.cursor?.setAttribute("d", `M${this.xOf(at)} 0V${TRACK.bottom}`);
  }

  xOf(seconds) { return (seconds - this.since) / this.length * this.track.clientWidth; }

  // An outage is on record only once it is over.
  get outages() {
    const stream = run.streams.get(this.stream), {outages, spans} = this.marks, since = spans.at(-1)?.until;
    const isDown = stream?.state === "down" && this.followsNow && since;
    return isDown ? [...outages, {since, until: run.about.now, cause: stream.fault}] : outages;
  }

  draw() {
    if (!this.track.clientWidth || !run.about) return;
    const block = (since, until, top, bottom) => `M${this.xOf(since)} ${top}h${Math.max(2, this.xOf(until) - this.xOf(since))}V${bottom}H${this.xOf(since)}z`;
    const band = ({since, until}) => block(since, until, TRACK.band, TRACK.bottom);
    const {spans = [], activity = [], alerts = [], step} = this.marks ?? {}, most = Math.max(...activity.map(own => own.count));
    const heightOf = count => Math.max(3, (TRACK.band - TRACK.activity) * Math.sqrt(count / most));
    const paths = {
      recorded: spans.map(band),
      outage: this.marks ? this.outages.map(band) : [],
      activity: activity.map(({since, count}) => block(since, since + step, TRACK.band - heightOf(count), TRACK.band - 1)),
      alarm: alerts.map(({at}) => `M${this.xOf(at) - 5} ${TRACK.alerts}h10l-5 12z`),
    };
    this.cursor = figure("path", {class: "cursor"});
    this.track.replaceChildren(...this.ticks(), ...Object.entries(paths).map(([name, parts]) => figure("path", {class: name, d: parts.join("")})), this.cursor);
    find("#later", this.element).disabled = this.followsNow;
    this.showCursor();
  }

  ticks() {
    const step = TICK_STEPS.find(seconds => this.xOf(this.since + seconds) >= 64) ?? TICK_STEPS.at(-1), ticks = [];
    const fine = Math.min(step, 900); // every zone is whole quarters of an hour from UTC
    for (let at = Math.ceil(this.since / fine) * fine; at < this.since + this.length; at += fine) {
      const x = this.xOf(at), time = localTime(at);
      if ((at + offsetAt(at)) % step || x < 24 || x > this.track.clientWidth - 24) continue;
      ticks.push(figure("path", {class: "tick-mark", d: `M${x} 0V${TRACK.bottom + 3}`}),
        figure("text", {x, y: TRACK.bottom + 14}, time.endsWith("00:00:00") ? time.slice(5, 10) : time.slice(11, step < 60 ? 19 : 16)));
    }
    return ticks;
  }

  // Near the top, it snaps to alerts.
  timeAt({clientX, clientY}) {
    const {x, y, width} = this.track.getBoundingClientRect(), at = this.since + clamp((clientX - x) / width, 0, 1) * this.length;
    const distance = alert => Math.abs(this.xOf(alert.at) - this.xOf(at));
    const near = clientY - y < TRACK.band / 2 ? this.marks?.alerts.filter(alert => distance(alert) <= SNAP_PIXELS) : [];
    return near?.sort((a, b) => distance(a) - distance(b))[0]?.at ?? at;
  }

  point(event) {
    const at = this.timeAt(event);
    Object.assign(this, {pointed: at, message: ""});
    this.readOut();
    if (!this.scrubbed && !(this.pressedX && Math.abs(event.clientX - this.pressedX) > SNAP_PIXELS / 2)) return;
    this.scrubbed = Math.min(at, run.about.now - WRITTEN_AFTER_S);
    this.wasPaused ??= this.player.at !== null && this.player.isPaused;
    this.player.pause(true);
  }

  release(at) {
    const isPaused = this.wasPaused ?? (this.player.at !== null && this.player.isPaused);
    this.scrubbed = this.wasPaused = this.previewed = this.pressedX = null;
    if (!at) return;
    this.player.isPaused = isPaused;
    this.goTo(at);
  }

  // What is under the pointer, or else at the cursor.
  readOut() {
    const at = this.pointed, {alerts = [], spans = [], has_more_alerts: hasMore} = this.marks ?? {}, isIn = ({since, until}) => since <= at && at <= until;
    const alert = alerts.find(own => Math.abs(own.at - (at ?? this.at)) < 0.1), outage = at && this.marks && this.outages.find(isIn);
    const what = alert ? describeEvent(alert.event) : outage ? `the camera was down: ${outage.cause}` : at && !spans.some(isIn) ? "not recorded" : "";
    write(find("output", this.element), at ? [exactTime(at), what].filter(Boolean).join(", ")
      : this.message || what || (this.marks && !spans.length ? "Nothing is recorded in this time." : hasMore ? "Later alerts are left out. Choose a shorter time." : ""));
  }

  press(event) {
    const way = ARROWS[event.key]?.[0];
    if (way) this.skip(way * (event.shiftKey ? 60 : SKIP_S));
    else if (event.key === " ") this.togglePause();
    else return;
    event.preventDefault();
  }

  skip(seconds) {
    if (this.player.at === null) this.player.isPaused = false;
    this.goTo(this.at + seconds);
  }

  togglePause() {
    const isLive = this.player.at === null;
    this.player.pause(isLive || !this.player.isPaused);
    if (isLive) this.goTo(Math.min(this.player.playing?.utc ?? Infinity, run.about.now - 1));
  }

  async goToAlert(way) {
    const query = new URLSearchParams({stream: this.stream, at: isoTime(this.at + way * 0.5), way: way < 0 ? "before" : "after"});
    const {utc, message} = await requestJson(`history/alert?${query}`).catch(error => error);
    this.message = utc ? "" : message ?? `There is no ${way < 0 ? "earlier" : "later"} alert.`;
    if (!utc) return this.readOut();
    this.player.isPaused = true;
    this.goTo(Date.parse(utc) / 1000);
  }

  askForTime() {
    const dialog = find("#going"), offered = this.at;
    find("input", dialog).value = forInput(offered);
    write(find(".quiet", dialog), zoneNote());
    fillIn(dialog, ({at}) => this.goTo(typedTime(at, offered)));
  }

  export() {
    const dialog = find("#exporting"), {since, until} = find("form", dialog).elements;
    const end = Math.floor(Math.min(this.at + EXPORTED_S / 2, run.about.now - WRITTEN_AFTER_S)), start = end - EXPORTED_S;
    [since.value, until.value] = [start, end].map(forInput);
    write(find(".quiet", dialog), `${zoneNote()} The video is copied as the camera sent it, from the keyframe before, without boxes.`);
    fillIn(dialog, async (given, signal) => {
      const times = [typedTime(given.since, start), typedTime(given.until, end, {isEnd: true})];
      if (!(times[0] < times[1])) throw new Error("The end has to be later than the start.");
      const query = new URLSearchParams({stream: this.stream, since: isoTime(times[0]), until: isoTime(times[1])});
      await download(`export?${query}`, `${this.stream} ${localTime(times[0]).replaceAll(":", "-")}.mp4`, {signal});
    });
  }
}
