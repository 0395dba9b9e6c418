// A stream's picture, and what the browser draws over it.

const PICTURES_AT_ONCE = 3; // browsers open six connections to a server
const STALE_AFTER_MS = 3500;
const LABEL_HEIGHT = 18, LABEL_FONT = "600 12px system-ui, sans-serif", MARKER = "#ffe040";
const LAYERS = ["boxes", "labels", "zones", "lines"];
const layers = new Set(LAYERS.filter(name => localStorage[`hide ${name}`] !== "yes"));
const shownViews = new Set();
const ruler = Object.assign(element("canvas").getContext("2d"), {font: LABEL_FONT});

const pathOf = points => points.map(point => point.map(value => value.toFixed(1))).join(" ");
const overlap = (a, b) => Math.max(0, Math.min(a[2], b[2]) - Math.max(a[0], b[0]))
  * Math.max(0, Math.min(a[3], b[3]) - Math.max(a[1], b[1]));

// It points to the side that counts as in.
function arrowOf([[x1, y1], [x2, y2]], length) {
  const scale = length / (Math.hypot(x2 - x1, y2 - y1) || 1);
  const [dx, dy] = [(x2 - x1) * scale, (y2 - y1) * scale], middle = [(x1 + x2) / 2, (y1 + y2) / 2];
  const [x, y] = [middle[0] - dy, middle[1] + dx];
  const barbs = [[x + (dy - dx) / 3, y - (dx + dy) / 3], [x + (dy + dx) / 3, y - (dx - dy) / 3]];
  return [middle, [x, y], barbs[0], [x, y], barbs[1]];
}

// Places labels so that none covers another, and each covers as little of the boxes as it can.
class Labels {
  constructor(width, height, boxes = []) {
    Object.assign(this, {width, height, boxes, taken: [], figures: []});
  }

  add(text, [x1, y1, x2, y2], colour, isOptional = false) {
    const width = ruler.measureText(text).width + 8;
    const corners = [[x1, y1 - LABEL_HEIGHT], [x1, y2], [x2 - width, y1 - LABEL_HEIGHT], [x2 - width, y2],
      [x1, y1 - 2 * LABEL_HEIGHT], [x1, y2 + LABEL_HEIGHT]];
    const places = corners.map(([x, y]) => {
      [x, y] = [clamp(x, 0, this.width - width), clamp(y, 0, this.height - LABEL_HEIGHT)];
      return [x, y, x + width, y + LABEL_HEIGHT];
    }).filter(place => !this.taken.some(other => overlap(place, other)));
    // A little is put up with, so that labels do not hop about.
    const cost = place => Math.floor(this.boxes.reduce((sum, box) => sum + overlap(place, box), 0) / (6 * width));
    const [place] = places.map(own => [cost(own), own]).sort((a, b) => a[0] - b[0]).map(([, own]) => own);
    if (!place || isOptional && cost(place)) return;
    this.taken.push(place);
    const [x, y] = place;
    this.figures.push(figure("g", {class: "label"},
      figure("rect", {x, y, width, height: LABEL_HEIGHT, fill: colour}), figure("text", {x: x + 4, y: y + 13}, text)));
  }

  addAtTop(text, points, colour) {
    const [top] = [...points].sort((a, b) => a[1] - b[1] || a[0] - b[0]);
    this.add(text, [top[0], top[1] - 4, top[0], top[1] + 4], colour);
  }
}

class View {
  constructor({isLarge}) {
    Object.assign(this, {isLarge, name: null, life: null, picture: null, dueAt: 0, isEdited: false, isVideo: false});
    this.canvas = element("canvas", {width: 0, height: 0, role: "img"});
    this.overlay = figure("svg", {"aria-hidden": true});
    this.stage = element("div", {className: "stage"}, this.canvas, this.overlay);
    this.notice = element("p", {className: "notice"});
    this.element = element("div", {className: "view"}, this.stage, this.notice);
    this.sizes = new ResizeObserver(() => this.draw());
    this.sizes.observe(this.element);
  }

  // The editor replaces these three.
  fetch(query) { return requestJson(`picture?${query}`, {patience: 5000}); }
  shown(detections) { return detections; }
  onDraw() {}

  follow(stream) {
    if (stream.life !== this.life || stream.name !== this.name) this.clear(stream);
    const {state, notice} = stateOf(stream), now = performance.now();
    if (!this.isRunning || !shownViews.has(this)) this.freshAt = now; // none was expected so far
    this.isRunning = state === "running";
    const isStale = this.isRunning && now - this.freshAt > STALE_AFTER_MS + pauseFor(this);
    if (isStale) this.mark("stale", `${this.isVideo ? "The video" : "The picture"} has stopped arriving. The link may be too slow.`);
    else this.mark(state, notice);
  }

  clear({name, life}) {
    Object.assign(this, {name, life, picture: null, isRunning: false});
    Object.assign(this.canvas, {width: 0, height: 0, ariaLabel: `Picture of ${name}`});
  }

  // Only what is running has colour and boxes.
  mark(state, notice) {
    const isNews = state !== this.element.dataset.state;
    this.element.dataset.state = state;
    write(this.notice, notice);
    if (isNews || !this.picture) this.draw();
  }

  // A frame of video has the size of its results, which may be of the camera's smaller stream.
  showFrame(frame, results) {
    const {displayWidth, displayHeight} = frame, {width = displayWidth, height = displayHeight} = results ?? this.picture ?? {};
    const scale = Math.min(1, Math.max(this.element.clientWidth, this.element.clientHeight) * devicePixelRatio / Math.max(displayWidth, displayHeight));
    this.isVideo = true;
    this.show(frame, [displayWidth * scale, displayHeight * scale].map(Math.ceil), {width, height, detections: [], outlines: {}, captions: [], ...results});
    this.freshen(performance.now());
  }

  show(image, [width, height], picture) {
    this.picture = picture;
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, {width, height});
    this.canvas.getContext("2d").drawImage(image, 0, 0, width, height);
    if (this.isLarge) this.element.style.aspectRatio = picture.width / picture.height;
    this.draw();
  }

  freshen(time) {
    this.freshAt = time;
    if (this.element.dataset.state === "stale" && performance.now() - time < STALE_AFTER_MS) this.mark("running", "");
  }

  async refresh() {
    const width = Math.round(Math.max(this.element.clientWidth, this.element.clientHeight) * devicePixelRatio);
    const askedAt = performance.now();
    const picture = await this.fetch(new URLSearchParams({stream: this.name, width, after: this.picture?.frame ?? -1}));
    if (!this.isVideo) this.freshen(askedAt);
    if (!picture) return;
    const bytes = Uint8Array.from(atob(picture.jpeg), letter => letter.charCodeAt(0));
    const bitmap = await createImageBitmap(new Blob([bytes]));
    if (picture.life === this.life && !this.isVideo) this.show(bitmap, [bitmap.width, bitmap.height], {...picture, jpeg: null});
    bitmap.close();
  }

  draw() {
    const {picture, element: {clientWidth, clientHeight}} = this;
    this.stage.hidden = !picture;
    if (!picture || !clientWidth) return this.overlay.replaceChildren();
    const scale = Math.min(clientWidth / picture.width, clientHeight / picture.height);
    const [width, height] = this.size = [picture.width * scale, picture.height * scale];
    Object.assign(this.stage.style, {width: `${width}px`, height: `${height}px`});
    const scaled = points => points.map(point => point.map(value => value * scale));
    const isRunning = this.element.dataset.state === "running", found = isRunning ? this.shown(picture.detections) : [];
    const boxes = found.map(one => one.box.map(value => value * scale));
    const labels = new Labels(width, height, boxes), figures = [];
    for (const [name, outline] of this.isEdited ? [] : Object.entries(picture.outlines)) {
      const points = scaled(outline), isLine = points.length === 2;
      if (!layers.has(isLine ? "lines" : "zones")) continue;
      figures.push(figure("polygon", {class: isLine ? "line" : "zone", points: pathOf(points)}));
      if (isLine) figures.push(figure("polyline", {class: "line", points: pathOf(arrowOf(points, this.isLarge ? 24 : 12))}));
      if (this.isLarge) labels.addAtTop(name, points, MARKER);
    }
    for (const caption of layers.has("labels") && isRunning ? picture.captions.slice(0, 3) : []) {
      labels.add(caption, [0, LABEL_HEIGHT, 0, LABEL_HEIGHT], MARKER);
    }
    found.forEach((one, index) => {
      const [x1, y1, x2, y2] = boxes[index];
      const points = one.corners ? scaled(one.corners) : [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
      if (layers.has("boxes")) figures.push(figure("polygon", {class: "box", stroke: one.colour, points: pathOf(points)}));
      for (const stroke of layers.has("boxes") && one.strokes || []) {
        figures.push(figure("polyline", {class: stroke.length > 1 ? "limb" : "joint", stroke: one.colour, points: pathOf(scaled([stroke[0], ...stroke]))}));
      }
      if (layers.has("labels") && this.isLarge) labels.add(one.caption, boxes[index], one.colour, width < 600);
    });
    this.overlay.replaceChildren(...figures, ...labels.figures);
    this.onDraw();
  }

  fractionsAt({clientX, clientY}) {
    const {x, y, width, height} = this.stage.getBoundingClientRect();
    return [clamp((clientX - x) / width, 0, 1), clamp((clientY - y) / height, 0, 1)];
  }
}

const pauseFor = view => view.isLarge ? 66 : Math.max(125, 50 * shownViews.size);

// Each picture is asked for after the last has come, so a slow viewer just sees fewer.
async function followPictures() {
  for (;;) {
    const now = performance.now();
    const due = document.hidden ? [] : [...shownViews].filter(view => view.isRunning && !view.isVideo && view.dueAt <= now);
    const [view] = due.sort((a, b) => a.dueAt - b.dueAt);
    if (!view) {
      await sleep(20);
      continue;
    }
    view.dueAt = Infinity;
    await view.refresh().catch(() => sleep(OVERVIEW_EVERY_MS));
    view.dueAt = now + pauseFor(view);
  }
}
