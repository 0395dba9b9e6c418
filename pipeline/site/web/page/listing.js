// What the views of the past share: polling, the streams of earlier days, filters, pages and thumbnails.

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

// The streams that have left events or counts, whether or not the run still has them.
const pastStreams = {
  counted: [],
  all: [],
  files: new Set(),
  dueAt: 0,

  async refresh() {
    if (performance.now() < this.dueAt) return;
    const {streams, all, files} = await requestJson("history/streams");
    Object.assign(this, {counted: streams, all, files: new Set(files), dueAt: performance.now() + 5000});
  },

  isFile(name) { return run.streams.has(name) ? !run.streams.get(name).live : this.files.has(name); },

  // For a <select>: the run's own, then removed cameras, then the files of earlier runs.
  options(names, chosen) {
    const gone = names.filter(name => !run.streams.has(name)).sort((a, b) => this.isFile(a) - this.isFile(b));
    const options = new Map([...run.streams.keys()].map(name => [name, name]));
    for (const name of gone) options.set(name, `${name} (${this.isFile(name) ? "file" : "removed"})`);
    return [...chosen && !options.has(chosen) ? options.set(chosen, chosen) : options];
  },
};

const hasTimeline = name => run.about.has_recordings && !pastStreams.isFile(name);
const timelineButton = (name, seconds) => hasTimeline(name) && element("a", {className: "button timeline", href: momentAddress(name, seconds)}, "Timeline");
const timeElement = seconds => element("time", {dateTime: new Date(seconds * 1000).toISOString()}, exactTime(seconds));
const streamElement = name => element(run.streams.has(name) ? "a" : "span", {className: "stream", href: address("", {camera: name})}, name);

// They come through `request`, which sends the token: once they are on the screen, and two at a
// time, so that they leave connections for the rest of the page.
const thumbnails = {
  lanes: [Promise.resolve(), Promise.resolve()],
  onScreen: new IntersectionObserver(entries => {
    for (const {target, isIntersecting} of entries) if (isIntersecting) thumbnails.queue(target);
  }, {rootMargin: "200px"}),

  // A row may be quicker than its file, so that is asked for again while `seconds` is recent.
  of(path, seconds) {
    const image = element("img", {alt: "", path, retriesUntil: seconds + 30});
    this.onScreen.observe(image);
    return image;
  },

  queue(image) {
    this.onScreen.unobserve(image);
    this.lanes.push(this.lanes.shift().then(() => this.load(image)));
  },

  async load(image) {
    if (!image.isConnected) return;
    try {
      image.src = URL.createObjectURL(await request(image.path));
      await image.decode();
    } catch (error) {
      this.forget(image);
      const isMissing = error.status === 404 || error.name === "EncodingError";
      if (isMissing && run.about.now > image.retriesUntil) image.dataset.missing = "";
      else setTimeout(() => image.isConnected && this.onScreen.observe(image), 1000);
    }
    if (!image.isConnected) this.forget(image);
  },

  forget(image) {
    this.onScreen.unobserve(image);
    URL.revokeObjectURL(image.src);
    image.removeAttribute("src");
  },
};

// Like 09:30, from 9:30, 0930, 9.30 or 9:30 pm, and likewise with seconds or an offset. Null if it is no time.
function timeOfDay(typed) {
  const parts = /^(\d\d?)(?:[:.,h ]?(\d\d)(?:[:.](\d\d))?|[:.h])? ?(?:([ap])m?)? ?([-+]\d\d:\d\d)?$/.exec(typed.trim().toLowerCase());
  if (!parts) return null;
  const [, hours, minute = "00", second, half, offset = ""] = parts;
  const hour = half ? hours % 12 + (half === "p" ? 12 : 0) : Number(hours);
  if (half && hours > 12 || minute > 59 || second > 59 || hour + minute / 60 + (second ?? 0) / 3600 > 24) return null;
  return [String(hour).padStart(2, "0"), minute, second].filter(Boolean).join(":") + offset;
}

// A date and a time of day that may be left out. A browser's own field for both gives nothing until it is full.
class MomentField {
  constructor(name, legend) {
    this.day = element("input", {type: "date", name: `${name}-day`, min: "1971-01-01", max: "2998-12-31", ariaLabel: `${legend}: date`});
    this.time = element("input", {name: `${name}-time`, placeholder: "hh:mm", inputMode: "decimal", autocomplete: "off", ariaLabel: `${legend}: time`});
    this.element = element("fieldset", {className: "moment"}, element("legend", {}, legend), this.day, this.time);
    this.time.onchange = () => {
      if (this.time.value.trim() && !this.day.value && !this.day.validity.badInput) this.day.value = run.about?.today ?? "";
    };
    this.day.onchange = () => { if (!this.day.value && !this.day.validity.badInput) this.time.value = ""; };
    this.day.onblur = () => this.day.dispatchEvent(new Event("change", {bubbles: true})); // none comes for a date that is emptied part by part
  }

  // As the address has it. A date that is still being typed leaves it as it was.
  get value() {
    if (!this.day.validity.valid) return this.given;
    const time = this.time.value.trim();
    return this.day.value && this.day.value + (time && `T${timeOfDay(time) ?? time}`);
  }

  set value(text) {
    const [, day, time] = /^([^T]*)T?(.*)$/s.exec(this.given = text);
    if (this.day.value !== day && document.activeElement !== this.day) this.day.value = day;
    if (this.day.value === day || !day) this.time.value = time;
    this.time.size = Math.max(5, time.length + 1);
  }
}

// For a request. A date alone includes all of its day, at either end.
function periodOf({since, until}) {
  const [start, end] = [since, until].map((text, isEnd) => {
    const isWholeDay = isEnd && /^\d{4}-\d\d-\d\d$/.test(text) && Date.parse(text);
    // Where the clocks go back to this very time, all that is earlier is over the first time round.
    const takesLast = isEnd && offsetAt(secondsOf(text, {isEnd}) - 1) === offsetAt(secondsOf(text, {isEnd}));
    const seconds = !text ? null : isWholeDay ? secondsOf(dayAfter(text, 1)) : secondsOf(text, {isEnd: takesLast});
    if (Number.isNaN(seconds)) throw new Error(`“${text.replace(/^[^T]*T/, "")}” is not a time. Type one like 9, 09:30 or 14:05:30.`);
    return seconds;
  });
  if (since && until && end < start) throw new Error("“To” is earlier than “From”.");
  const utc = seconds => seconds === null ? "" : new Date(seconds * 1000).toISOString();
  return {since: utc(start), until: utc(end)};
}

// A view with the rows of history/NAME, newest first, whose filters and page are in its address.
// `kind` has the names of its own `filters`, `everyMs`, the `size` of a page, `note()`, `emptyText(filter)`
// and `rowOf(item)`. It may have `whyUnavailable()`, and `offerChoices(page)` for its own filters.
class Listing {
  constructor(name, kind) {
    Object.assign(this, kind, {name, element: find(`#${name}`), form: find(`#${name} form`), rows: new Map()});
    this.moments = {since: new MomentField("since", "From"), until: new MomentField("until", "To")};
    this.links = {newest: element("a", {className: "button newest"}, "‹ Newest"), older: element("a", {className: "button older"}, "Older ›")};
    this.poll = new Poll(this.element, this.everyMs, () => this.fetch(), page => this.showPage(page));
    this.form.append(this.moments.since.element, this.moments.until.element);
    this.element.append(element("div", {className: "bar"}, ...Object.values(this.links)));
    this.form.onsubmit = event => event.preventDefault();
    this.form.onchange = () => {
      const filter = Object.fromEntries(this.fields.map(([key, field]) => [key, field.value]));
      if (!same(filter, this.filter)) location.hash = address(name, filter);
    };
  }

  get fields() { return [...["stream", ...this.filters].map(key => [key, this.form.elements[key]]), ...Object.entries(this.moments)]; }

  show(asked) {
    this.filter = Object.fromEntries(this.fields.map(([key]) => [key, asked.get(key) ?? ""]));
    this.before = asked.get("before") ?? "";
    for (const [key, field] of this.fields) field.value = this.filter[key];
    write(find(".problem", this.element), "");
    pastStreams.dueAt = 0;
    this.poll.restart();
    this.showPage(null);
    this.update();
  }

  hide() {}

  update() {
    const obstacle = run.about && this.whyUnavailable?.();
    this.form.hidden = Boolean(obstacle);
    write(find(".about", this.element), !run.about || obstacle ? "" : `${zoneNote()} ${this.note()}`.trim());
    if (obstacle) write(find(".empty", this.element), obstacle);
    else this.poll.tick();
  }

  async fetch() {
    await pastStreams.refresh();
    const period = periodOf(this.filter);
    if (period.since && period.since === period.until) return {[this.name]: []}; // such as an hour that the clocks skip
    return requestJson(`history/${this.name}?${new URLSearchParams({...this.filter, ...period, before: this.before, limit: this.size})}`);
  }

  showPage(page) {
    const rows = new Map(page?.[this.name].map(item => [item.id, this.rows.get(item.id) ?? this.rowOf(item)]));
    for (const [id, row] of this.rows) if (!rows.has(id)) row.querySelectorAll("img").forEach(image => thumbnails.forget(image));
    this.rows = rows;
    arrange(find("ol", this.element), [...rows.values()]);
    offer(this.form.elements.stream, [["", "All"], ...pastStreams.options(pastStreams.all, this.filter.stream)], this.filter.stream);
    this.offerChoices?.(page);
    Object.assign(this.links.older, {hidden: !page?.next, href: address(this.name, {...this.filter, before: page?.next})});
    Object.assign(this.links.newest, {hidden: !this.before, href: address(this.name, this.filter)});
    write(find(".empty", this.element), !page || rows.size ? "" : this.emptyText(this.filter));
  }
}
