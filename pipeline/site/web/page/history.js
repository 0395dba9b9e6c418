// Counts over time, as charts.

const CHART = {height: 220, left: 48, right: 20, top: 12, bottom: 26};
const PERIOD_S = {minute: 60, hour: 3600, day: 86400}, NEARLY_NOTHING = 0.01;
const USUAL_STEPS = {hour: "minute", today: "hour", yesterday: "hour", days: "hour", 7: "day", 30: "day"};

const dayAfter = (day, days) => new Date(Date.parse(day) + days * 86400000).toISOString().slice(0, 10);

// Times are shown as the server wrote them, which is in the site's time zone.
const periodName = (start, by) => start.slice(0, by === "day" ? 10 : 16).replace("T", " ");

function seriesOf({periods, counts}) {
  const places = new Map(periods.map((start, index) => [start, index])), series = new Map();
  for (const row of counts) {
    const ways = "in" in row ? ["in", "out"] : ["entered", "left"], key = `${row.name} ${ways}`;
    if (!series.has(key)) series.set(key, {name: row.name, ways, values: ways.map(() => periods.map(() => 0)), watched: periods.map(() => 0)});
    // Counts from before the store knew of watching have null.
    series.get(key).watched[places.get(row.start)] = row.watched ?? Infinity;
    ways.forEach((way, side) => { series.get(key).values[side][places.get(row.start)] += row[way]; });
  }
  return [...series.values()].sort((a, b) => a.name.localeCompare(b.name));
}

// One direction goes up and the other down, which stays readable with a bar for each minute.
function chartOf({name, ways, values, watched}, periods, by, width) {
  const {height, left, right, top, bottom} = CHART, step = (width - left - right) / periods.length;
  const most = Math.max(1, ...values.flat()), unit = 10 ** Math.floor(Math.log10(most));
  const limit = Math.ceil(most / unit) * unit, middle = (top + height - bottom) / 2, scale = (middle - top) / limit;
  const thickness = clamp(step * 0.8, 1, 60), inset = (step - thickness) / 2;
  const bars = values.map((own, side) => figure("path", {class: side ? "down" : "up", d: own.map((value, index) =>
    value ? `M${left + index * step + inset} ${middle}h${thickness}v${(side ? 1 : -1) * value * scale}h${-thickness}z` : "").join("")}));
  const lengthOf = index => (Date.parse(periods[index + 1]) - Date.parse(periods[index])) / 1000 || PERIOD_S[by];
  const missed = index => Math.max(0, 1 - watched[index] / lengthOf(index));
  const shades = periods.flatMap((_, index) => missed(index) < NEARLY_NOTHING ? [] : figure("rect",
    {class: "unwatched", x: left + index * step, y: top, width: step, height: height - top - bottom, opacity: missed(index)}));
  const levels = [-1, 0, 1].flatMap(sign => {
    const y = middle + sign * limit * scale;
    return [figure("path", {class: "level", d: `M${left} ${y}H${width - right}`}),
      figure("text", {x: left - 6, y: y + 4, "text-anchor": "end"}, number(Math.abs(sign) * limit))];
  });
  const steps = {minute: [1, 5, 10, 15, 30, 60, 120, 180, 360, 720], hour: [1, 2, 3, 6, 12, 24, 48, 168, 336], day: [1, 2, 7, 14, 28, 91, 364]};
  const every = steps[by].find(count => count * step >= 52) ?? periods.length;
  const isManyDays = periods[0].slice(0, 10) !== periods.at(-1).slice(0, 10);
  const ticks = periods.flatMap((start, index) => index % every ? [] : figure("text",
    {x: left + (index + 0.5) * step, y: height - 8, "text-anchor": "middle"},
    by === "day" || isManyDays && (every * (by === "hour" ? 60 : 1) >= 1440 || start.slice(11, 16) === "00:00") ? start.slice(5, 10) : start.slice(11, 16)));
  const mark = figure("rect", {class: "mark", y: top, height: height - top - bottom, width: 0});
  const chart = figure("svg", {width, height, tabindex: 0, role: "img", "aria-label": `${name} by ${by}. The arrow keys read out each.`},
    ...shades, ...levels, mark, ...bars, ...ticks);
  const readout = element("output", {className: "quiet"}, `Point at a bar for its numbers.${shades.length ? " Grey times were not watched." : ""}`);
  let at = -1;
  const point = index => {
    at = clamp(index, 0, periods.length - 1);
    mark.setAttribute("x", left + at * step);
    mark.setAttribute("width", Math.max(step, 2));
    const parts = ways.map((way, side) => `${number(values[side][at])} ${way}`);
    if (missed(at) >= NEARLY_NOTHING) parts.push(`watched for ${Math.round(100 * (1 - missed(at)))}% of the time`);
    const isBlank = !watched[at] && !values.some(own => own[at]);
    write(readout, `${periodName(periods[at], by)}: ${isBlank ? "not watched" : parts.join(", ")}`);
  };
  chart.onpointerdown = chart.onpointermove = ({clientX}) => point(Math.floor((clientX - chart.getBoundingClientRect().x - left) / step));
  chart.onkeydown = ({key}) => { if (ARROWS[key]?.[0]) point(at + ARROWS[key][0]); };
  const totals = ways.map((way, side) => element("span", {className: side ? "down" : "up"},
    `${side ? "▼" : "▲"} ${number(values[side].reduce((sum, value) => sum + value))} ${way}`));
  return element("figure", {}, element("figcaption", {className: "bar"}, element("h3", {}, name), ...totals), chart, readout);
}

const historyView = {
  element: find("#history"),
  form: find("#history form"),
  stored: [],

  show(asked) {
    const period = Object.hasOwn(USUAL_STEPS, asked.get("period")) ? asked.get("period") : "today";
    this.chosen = {stream: asked.get("stream"), period, by: asked.get("by") ?? USUAL_STEPS[period], first: asked.get("first"), last: asked.get("last")};
    this.poll ??= new Poll(this.element, 5000, () => this.fetch(), counts => this.showCharts(counts));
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
    if (!run.about.has_store) return null;
    this.stored = (await requestJson("history/streams")).streams;
    this.chosen.stream ??= this.stored.find(name => run.streams.has(name)) ?? this.names[0];
    return this.chosen.stream ? requestJson(`history/counts?${this.query}`) : {periods: [], counts: []};
  },

  get names() { return [...new Set([...run.streams.keys(), ...this.stored, this.chosen.stream])].filter(Boolean); },

  update() {
    this.form.hidden = !run.about?.has_store;
    if (run.about && !run.about.has_store) {
      write(find(".empty", this.element), "History needs a store. Start the run with --store site.db.");
    } else if (run.about) this.poll.tick();
  },

  showForm() {
    const {elements} = this.form, {stream, period, by, first, last} = this.chosen;
    offer(elements.stream, this.names.map(name => [name, name]), stream ?? "");
    for (const [key, value] of Object.entries({period, by, first, last})) {
      if (document.activeElement !== elements[key] || elements[key].type !== "date") elements[key].value = value ?? run.about?.today ?? "";
    }
    for (const label of this.form.querySelectorAll(".days")) label.hidden = period !== "days";
  },

  showCharts(counts) {
    const charts = find("#charts"), width = charts.clientWidth - 24;
    this.showForm();
    if (same([counts, width], this.shown)) return;
    this.shown = [counts, width];
    const series = counts ? seriesOf(counts) : [];
    charts.replaceChildren(...series.map(one => chartOf(one, counts.periods, this.chosen.by, width)));
    find("#csv").disabled = !series.length;
    write(find(".about", this.element), counts?.by_quarter_hour ? "Older counts are kept by the quarter hour, and stand at its first minute." : "");
    write(find(".empty", this.element), counts && !series.length ? "No line or zone of this camera was watched in this period." : "");
  },

  async download() {
    try {
      const href = URL.createObjectURL(await request(`history/counts?${this.query}&format=csv`));
      element("a", {href, download: `counts ${this.chosen.stream} by ${this.chosen.by}.csv`}).click();
      setTimeout(() => URL.revokeObjectURL(href), 60000);
    } catch (error) {
      write(find(".problem", this.element), error.message);
    }
  },
};

historyView.form.onchange = ({target}) => {
  const {first, last, by, ...chosen} = Object.fromEntries(new FormData(historyView.form));
  location.hash = address("history", {...chosen, ...target.name !== "period" && {by}, ...chosen.period === "days" && {first, last}});
};
find("#csv").onclick = () => historyView.download();
addEventListener("resize", () => { if (!historyView.element.hidden) historyView.showCharts(historyView.shown?.[0]); });
