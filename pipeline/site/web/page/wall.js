// All cameras at a glance.

const tiles = new Map();
const onScreen = new IntersectionObserver(entries => {
  for (const {target, isIntersecting} of entries) shownViews[isIntersecting ? "add" : "delete"](target.view);
});

class Tile {
  constructor(name) {
    this.view = new View({isLarge: false});
    for (const part of ["alerts", "counts"]) this[part] = element("p", {className: part});
    this.figures = element("div", {className: "figures"}); // it keeps its room while it is empty
    this.state = element("span", {className: "state"});
    const title = element("div", {className: "title"}, element("h2", {}, name), this.state);
    this.element = element("a", {className: "tile", href: address("", {camera: name}), view: this.view},
      this.view.element, title, this.alerts, this.figures, this.counts);
    onScreen.observe(this.element);
  }

  update(stream) {
    const {state} = stateOf(stream), isRunning = state === "running";
    this.view.follow(stream);
    this.element.dataset.state = state;
    write(this.state, state);
    write(this.alerts, alertsOf(stream));
    write(this.figures, [
      isRunning && stream.rate !== null && `${number(stream.rate, 1)} fps`,
      isRunning && stream.delivered && `${number(stream.recent_latency_ms)} ms delay`,
      stream.dropped && `${number(stream.dropped)} dropped`,
      stream.reconnects && `reconnected ${stream.reconnects === 1 ? "once" : `${number(stream.reconnects)} times`}`,
    ].filter(Boolean).join(" · ")).classList.toggle("rising", isRunning && stream.isDropping);
    write(this.counts, countsOf(stream).map(pair => pair.join(": ")).join("\n"));
  }

  remove() {
    onScreen.unobserve(this.element);
    this.view.sizes.disconnect();
    shownViews.delete(this.view);
  }
}

const alertsOf = stream => run.status === "live" && stream.alerts.length ? `Alert: ${stream.alerts.join(", ")}` : "";
const isDown = stream => stream.state === "down" || Boolean(stream.fault);
const isInTrouble = stream => isDown(stream) || stream.isDropping || stateOf(stream).state === "stuck";

const wall = {
  element: find("#wall"),
  form: find("#wall form"),
  scroll: 0,

  show() {
    this.update();
    scrollTo(0, this.scroll);
    this.focused?.focus({preventScroll: true});
  },

  hide() {
    this.scroll = scrollY;
    this.focused = document.activeElement.closest(".tile");
  },

  update() {
    for (const [name, tile] of tiles) if (!run.streams.has(name)) tiles.delete(name) && tile.remove();
    const {filter, only} = this.form.elements, words = filter.value.toLowerCase().split(" ");
    const tests = {"": () => true, trouble: isInTrouble, alert: stream => stream.alerts.length};
    const shown = [...run.streams.values()]
      .filter(stream => words.every(word => stream.name.toLowerCase().includes(word)) && tests[only.value](stream))
      .sort((a, b) => isDown(b) - isDown(a));
    for (const stream of shown) {
      if (!tiles.has(stream.name)) tiles.set(stream.name, new Tile(stream.name));
      tiles.get(stream.name).update(stream);
    }
    arrange(find("#grid"), shown.map(stream => tiles.get(stream.name).element));
    find("#grid").dataset.size = shown.length < 2 ? "one" : shown.length < 5 ? "few" : shown.length < 13 ? "some" : "many";
    filter.hidden = only.hidden = run.streams.size < 2 && !filter.value && !only.value;
    find("#add").hidden = !run.about?.allows_changes;
    write(find("#about"), run.about ? [run.about.model, run.about.device, run.about.precision].join(" · ") : "");
    write(find(".empty", this.element), shown.length || !run.about ? ""
      : run.streams.size ? "No camera matches the filter."
      : run.about.allows_changes ? "No cameras yet. Choose Add camera, and give its URL."
      : "No cameras yet. To add one here, start the run with PIPELINE_TOKEN set to a long random text.");
  },
};

wall.form.oninput = () => wall.update();
wall.form.onsubmit = event => event.preventDefault();
