// Counts over time, as charts.

const CHART = {height: 220, left: 48, right: 20, top: 12, bottom: 26, betweenTicks: 52};
const TICK_MINUTES = [1, 5, 10, 15, 30, 60, 120, 180, 360, 720, ...[1, 2, 7, 14, 28, 91, 364].map(days => days * 1440)];
const NEARLY_NOTHING = 0.01, QUARTER_S = 900, SAVED_WITHIN_S = 3;
const USUAL_STEPS = {hour: "minute", today: "hour", yesterday: "hour", days: "hour", 7: "day", 30: "day"};

// A bar's time. Minutes whose counts the store has merged make one bar for their quarter hour.
function barsOf({periods, edges, by_quarter_hour: isCoarse, folded_before: foldedBefore}) {
  const bars = periods.map((start, index) => ({start, since: edges[index]}))
    .filter(({since}, index) => !(index && isCoarse && since < foldedBefore && since % QUARTER_S));
  return bars.map((bar, index) => ({...bar, until: bars[index + 1]?.since ?? edges.at(-1)}));
}

// For each line and zone: its two directions, and its bars with their `values` and the seconds `watched`.
function seriesOf(answer) {
  const times = barsOf(answer), places = new Map(times.map(({start}, index) => [start, index])), series = new Map();
  for (const row of answer.counts.filter(({start}) => places.has(start))) {
    const ways = "in" in row ? ["in", "out"] : ["entered", "left"], key = `${row.name} ${ways}`;
    if (!series.has(key)) series.set(key, {key, name: row.name, ways, bars: times.map(time => ({...time, values: [0, 0], watched: 0}))});
    const bar = series.get(key).bars[places.get(row.start)];
    bar.watched = row.watched ?? Infinity; // counts from before the store knew of watching have null
    ways.forEach((way, side) => { bar.values[side] += row[way]; });
  }
  return [...series.values()].sort((a, b) => a.name.localeCompare(b.name));
}

// The bars that get a label, with its text. They go by the clock, as a day may have 23 or 25 hours.
function ticksOf(bars, pixelsPerSecond) {
  const every = TICK_MINUTES.find(minutes => minutes * 60 * pixelsPerSecond >= CHART.betweenTicks) ?? TICK_MINUTES.at(-1);
  const firstDay = Date.parse(localTime(bars[0].since).slice(0, 10));
  const labelled = bars.flatMap(bar => {
    const [day, time] = localTime(bar.since).split(" "), beginsDay = !localTime(bar.since - 1).startsWith(day);
    if (beginsDay) return (Date.parse(day) - firstDay) / 60000 % every ? [] : {bar, isDate: true, text: day.slice(5)};
    return (60 * time.slice(0, 2) + Number(time.slice(3, 5))) % every ? [] : {bar, text: time.slice(0, 5)};
  });
  // A short day brings two labels closer, and then the date stays.
  const isCrowded = (tick, other) => other && Math.abs(other.bar.since - tick.bar.since) * pixelsPerSecond < 0.75 * CHART.betweenTicks;
  return labelled.filter((tick, index) => tick.isDate || !(isCrowded(tick, labelled[index - 1]) || labelled[index + 1]?.isDate && isCrowded(tick, labelled[index + 1])));
}

// One direction goes up and the other down, which stays readable with a bar for each minute.
// It is drawn again in place, so that it keeps the focus and the bar that is being read.
class Chart {
  constructor() {
    this.caption = element("figcaption", {className: "bar"});
    this.svg = figure("svg", {height: CHART.height, tabindex: 0, role: "img"});
    this.mark = figure("rect", {class: "mark", y: CHART.top, height: CHART.height - CHART.top - CHART.bottom, width: 0});
    this.readout = element("output", {className: "quiet"});
    this.link = element("a", {className: "button", hidden: true});
    this.element = element("figure", {}, this.caption, this.svg, element("div", {className: "bar readout"}, this.readout, this.link));
    this.svg.onpointermove = event => this.pointAt(event);
    this.svg.onpointerdown = event => { this.opensOnClick = this.pointAt(event) && event.pointerType === "mouse" && !event.button; };
    // A tap only reads a bar, and the link under the chart opens it.
    this.svg.onpointerup = event => { if (this.pointAt(event) && this.opensOnClick) this.open(); };
    this.svg.onkeydown = event => {
      const index = this.bars.indexOf(this.bar), last = this.bars.length - 1;
      const next = {ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: last}[event.key];
      if (event.key === "Enter") this.open();
      if (next === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.select(this.bars[clamp(next, 0, last)]);
    };
  }

  x(seconds) { return CHART.left + (seconds - this.bars[0].since) * this.pixelsPerSecond; }

  // The share of its time in which the camera was not watched. What is still to come does not count.
  missed({since, until, watched}) {
    const length = Math.min(until, this.now - SAVED_WITHIN_S) - since;
    return length > 0 ? Math.max(0, 1 - watched / length) : 0;
  }

  draw({name, ways, bars}, {stream, by}, width) {
    const {height, left, right, top, bottom} = CHART, pixelsPerSecond = (width - left - right) / (bars.at(-1).until - bars[0].since);
    Object.assign(this, {ways, bars, stream, by, pixelsPerSecond, now: run.about.now});
    const most = Math.max(1, ...bars.flatMap(bar => bar.values)), unit = 10 ** Math.floor(Math.log10(most));
    const limit = Math.ceil(most / unit) * unit, middle = (top + height - bottom) / 2, scale = (middle - top) / limit;
    const widthOf = bar => this.x(bar.until) - this.x(bar.since), centreOf = bar => this.x((bar.since + bar.until) / 2);
    const columns = ways.map((_, side) => figure("path", {class: side ? "down" : "up", d: bars.filter(bar => bar.values[side]).map(bar => {
      const thickness = clamp(widthOf(bar) * 0.8, 1, 60);
      return `M${centreOf(bar) - thickness / 2} ${middle}h${thickness}v${(side ? 1 : -1) * bar.values[side] * scale}h${-thickness}z`;
    }).join("")}));
    const shades = bars.filter(bar => this.missed(bar) >= NEARLY_NOTHING).map(bar => figure("rect", {class: "unwatched", y: top,
      x: this.x(bar.since), width: this.x(Math.min(bar.until, this.now)) - this.x(bar.since), height: height - top - bottom, opacity: this.missed(bar)}));
    const levels = [-1, 0, 1].flatMap(sign => {
      const y = middle + sign * limit * scale;
      return [figure("path", {class: "level", d: `M${left} ${y}H${width - right}`}),
        figure("text", {x: left - 6, y: y + 4, "text-anchor": "end"}, (Math.abs(sign) * limit).toLocaleString("en", {notation: "compact"}))];
    });
    const ticks = ticksOf(bars, pixelsPerSecond).map(({bar, text, isDate}) =>
      figure("text", {class: isDate ? "date" : "hour", x: centreOf(bar), y: height - 8, "text-anchor": "middle"}, text));
    this.svg.setAttribute("width", width);
    this.svg.ariaLabel = `${name} by ${by}. The arrow keys read out each bar, and Enter opens it.`;
    this.svg.replaceChildren(...shades, ...levels, this.mark, ...columns, ...ticks);
    this.caption.replaceChildren(element("h3", {}, name), ...ways.map((way, side) => element("span", {className: side ? "down" : "up"},
      `${side ? "▼" : "▲"} ${number(bars.reduce((sum, bar) => sum + bar.values[side], 0))} ${way}`)));
    this.hint = `Point at a bar for its numbers.${shades.length ? " Grey times were not watched." : ""}`;
    this.select(bars.find(bar => bar.start === this.bar?.start));
  }

  describe(bar) {
    const counts = this.ways.map((way, side) => `${number(bar.values[side])} ${way}`).join(", "), missed = this.missed(bar);
    const isBlank = !bar.values.some(Boolean), isGlimpse = missed > 1 - NEARLY_NOTHING;
    if (isBlank && !bar.watched) return missed ? "not watched" : "still to come";
    if (isGlimpse) return `${isBlank ? "" : `${counts}, `}watched for only ${number(Math.ceil(bar.watched))} s`;
    if (missed >= NEARLY_NOTHING) return `${counts}, watched for ${Math.round(100 * (1 - missed))}% of the time`;
    return bar.until > this.now ? `${counts} so far` : counts;
  }

  select(bar) {
    this.bar = bar;
    this.link.hidden = !bar || bar.since > this.now;
    this.svg.classList.toggle("linked", !this.link.hidden);
    this.mark.setAttribute("width", bar ? Math.max(this.x(bar.until) - this.x(bar.since), 2) : 0);
    if (!bar) return void write(this.readout, this.hint);
    this.mark.setAttribute("x", this.x(bar.since));
    const [since, until] = [bar.since, bar.until].map(seconds => exactTime(seconds, {withSeconds: false}));
    write(this.readout, `${this.by === "day" ? since.slice(0, 10) : since}: ${this.describe(bar)}`);
    const events = address("events", {stream: this.stream, since: since.replace(" ", "T"), until: until.replace(" ", "T")});
    const [text, href] = hasTimeline(this.stream) ? ["Timeline", momentAddress(this.stream, bar.since)] : ["Events", events];
    write(this.link, text).href = href;
  }

  // Whether the pointer is on a bar, and not beside the first or the last.
  pointAt({clientX}) {
    const x = clientX - this.svg.getBoundingClientRect().x, bar = this.bars.find(own => x < this.x(own.until));
    this.select(bar ?? this.bars.at(-1));
    return Boolean(bar) && x >= CHART.left;
  }

  open() {
    if (!this.link.hidden) this.link.click();
  }
}

const historyView = {
  element: find("#history"),
  form: find("#history form"),
  charts: new Map(),

  show(asked) {
    const period = Object.hasOwn(USUAL_STEPS, asked.get("period")) ? asked.get("period") : "today";
    this.chosen = {stream: asked.get("stream"), period, by: asked.get("by") ?? USUAL_STEPS[period], first: asked.get("first"), last: asked.get("last")};
    this.poll ??= new Poll(this.element, 5000, () => this.fetch(), counts => this.showCharts(counts));
    write(find(".problem", this.element), "");
    pastStreams.dueAt = 0;
    this.poll.restart();
    this.showCharts(null);
    this.update();
  },

  hide() {},

  get query() {
    const {stream, period, by, first, last} = this.chosen, {today} = run.about;
    const [since, until] = period === "days" ? [first ?? today, dayAfter(last ?? today, 1)]
      : period === "yesterday" ? [dayAfter(today, -1), today]
      : period === "hour" ? ["1h", ""]
      : [dayAfter(today, period === "today" ? 0 : 1 - period), dayAfter(today, 1)];
    return new URLSearchParams({stream, by, since, until});
  },

  async fetch() {
    await pastStreams.refresh();
    const {counted} = pastStreams, {period, first, last} = this.chosen;
    this.chosen.stream ??= counted.find(name => run.streams.has(name)) ?? counted[0] ?? [...run.streams.keys()][0];
    if (period === "days" && (last ?? run.about.today) < (first ?? run.about.today)) throw new Error("The last day is earlier than the first.");
    return this.chosen.stream ? requestJson(`history/counts?${this.query}`) : {periods: [], edges: [], counts: []};
  },

  update() {
    this.form.hidden = !run.about?.has_store;
    if (run.about && !run.about.has_store) {
      write(find(".empty", this.element), "History needs a store. Start the run with --store site.db.");
    } else if (run.about) this.poll.tick();
  },

  showForm() {
    const {elements} = this.form, {stream, period, by, first, last} = this.chosen;
    offer(elements.stream, pastStreams.options(pastStreams.counted, stream), stream ?? "");
    for (const [key, value] of Object.entries({period, by, first, last})) {
      if (document.activeElement !== elements[key] || elements[key].type !== "date") elements[key].value = value ?? run.about?.today ?? "";
    }
    for (const label of this.form.querySelectorAll(".days")) label.hidden = period !== "days";
  },

  showCharts(counts) {
    const series = counts ? seriesOf(counts) : [], width = find("#charts").clientWidth - 24;
    this.counts = counts;
    this.charts = new Map(series.map(({key}) => [key, this.charts.get(key) ?? new Chart()]));
    for (const one of series) this.charts.get(one.key).draw(one, this.chosen, width);
    arrange(find("#charts"), [...this.charts.values()].map(chart => chart.element));
    this.showForm();
    find("#csv").disabled = !series.length;
    const coarse = counts?.by_quarter_hour ? " Older counts are kept by the quarter hour." : "";
    write(find(".about", this.element), run.about?.has_store ? zoneNote() + coarse : "");
    write(find(".empty", this.element), counts && !series.length ? "No line or zone of this camera was watched in this period." : "");
  },

  async download() {
    try {
      await download(`history/counts?${this.query}&format=csv`, `counts ${this.chosen.stream} by ${this.chosen.by}.csv`);
    } catch (error) {
      write(find(".problem", this.element), error.message);
    }
  },
};

historyView.form.onchange = ({target}) => {
  if (!target.validity.valid) return; // a date that is still being typed
  const {first, last, by, ...chosen} = Object.fromEntries(new FormData(historyView.form));
  location.hash = address("history", {...chosen, ...target.name !== "period" && {by}, ...chosen.period === "days" && {first, last}});
};
find("#csv").onclick = () => historyView.download();
addEventListener("resize", () => { if (!historyView.element.hidden) historyView.showCharts(historyView.counts); });
