// Drawing and dragging shapes over a picture, by mouse, touch and keyboard.

const REACH = matchMedia("(pointer: coarse)").matches ? 22 : 12; // in CSS pixels
const ARROWS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

const titleOf = shape => shape.name || "Ignored area";
const isFixed = shape => shape.isShared && shape.kind === "ignore";

class Drawing {
  constructor(view, draft, onChange) {
    Object.assign(this, {view, draft, onChange, selected: null, corner: NaN, drag: null});
    this.element = figure("svg", {class: "drawing", tabindex: -1, role: "application", "aria-label": "Lines and zones"});
    this.element.onpointerdown = event => this.press(event);
    this.element.onpointermove = event => this.move(event);
    this.element.onpointerup = event => this.release(event);
    this.element.onpointercancel = () => { this.drag = null; this.onChange(); };
    this.element.onkeydown = event => this.type(event);
  }

  get sketch() { return this.draft.sketch; }

  // `corner` is the one that was picked, or NaN.
  select(shape, corner = NaN) { Object.assign(this, {selected: shape, corner}); }

  begin(kind) {
    this.select(null);
    this.draft.sketch = {kind, points: [], cursor: [0.5, 0.5]};
    this.onChange();
    this.element.focus({preventScroll: true});
    this.view.element.scrollIntoView({block: "nearest"});
  }

  get canFinish() { return this.sketch.points.length >= (this.sketch.kind === "lines" ? 2 : 3); }

  finish({keeps}) {
    this.select(keeps ? this.draft.add(this.sketch.kind, this.sketch.points) : null);
    this.draft.sketch = this.drag = null;
    this.onChange({isNew: keeps});
  }

  isNear(one, other, reach = REACH) {
    return Math.hypot(...one.map((value, axis) => (value - other[axis]) * this.view.size[axis])) < reach;
  }

  place(point) {
    const {kind, points} = this.sketch, isAt = other => other && this.isNear(point, other, REACH / 2 + 2);
    if (this.canFinish && (this.isNear(point, points[0]) || isAt(points.at(-1)))) return this.finish({keeps: true});
    if (!points.some(isAt)) points.push(point);
    if (kind === "lines" && this.canFinish) this.finish({keeps: true});
    else this.onChange();
  }

  // Which shape, and which of its corners or edges, an element stands for.
  partOf(target) {
    const [index, part, at] = target.closest("[data-part]")?.dataset.part.split(" ") ?? [];
    return {shape: this.draft.shapes[index], part, at: Number(at)};
  }

  split(shape, at) {
    const [one, next] = [shape.points[at], shape.points[(at + 1) % shape.points.length]];
    shape.points = rounded(shape.points.toSpliced(at + 1, 0, one.map((value, axis) => (value + next[axis]) / 2)));
    return at + 1;
  }

  get canRemoveCorner() { return this.selected?.points.length > 3 && this.corner in this.selected.points; }

  removeCorner() {
    this.selected.points = this.selected.points.toSpliced(this.corner, 1);
    this.corner = NaN;
  }

  // The corner `at`, or for NaN the whole shape, which stops at the picture's edge.
  shift(shape, points, at, by) {
    const moved = Number.isNaN(at) ? points : [points[at]];
    const step = by.map((value, axis) => {
      const values = moved.map(point => point[axis]);
      return clamp(value, -Math.min(...values), Math.max(0, 1 - Math.max(...values)));
    });
    shape.points = rounded(points.map(point => moved.includes(point) ? point.map((own, axis) => own + step[axis]) : point));
  }

  press(event) {
    if (event.button || !event.isPrimary) return;
    event.preventDefault();
    this.element.setPointerCapture(event.pointerId);
    const from = this.view.fractionsAt(event);
    if (this.sketch) {
      this.sketch.cursor = from;
      this.drag = {from};
      return this.place(from);
    }
    let {shape, part, at} = this.partOf(event.target);
    if (part === "edge") at = this.split(shape, at);
    this.select(shape ?? null, at);
    this.drag = shape && !isFixed(shape) ? {shape, at, from, points: shape.points} : null;
    this.onChange();
    this.focus(shape, at);
  }

  move(event) {
    if (!event.isPrimary) return;
    const to = this.view.fractionsAt(event), {drag} = this;
    if (this.sketch) this.sketch.cursor = to;
    else if (drag && (drag.hasMoved ||= !this.isNear(to, drag.from, 3))) {
      this.shift(drag.shape, drag.points, drag.at, to.map((value, axis) => value - drag.from[axis]));
    } else return;
    this.draw();
  }

  release(event) {
    const to = this.view.fractionsAt(event), {drag} = this;
    this.drag = null;
    if (drag && this.sketch?.kind === "lines" && !this.isNear(to, drag.from)) this.place(to);
    else if (drag?.shape) this.onChange();
  }

  type(event) {
    const {key} = event, {sketch} = this, {shape, part, at} = this.partOf(event.target);
    const by = ARROWS[key]?.map(sign => sign * (event.shiftKey ? 0.05 : 0.005));
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (sketch && by) sketch.cursor = sketch.cursor.map((value, axis) => clamp(value + by[axis], 0, 1));
    else if (sketch && (key === "Escape" || key === "Enter" && this.canFinish)) this.finish({keeps: key === "Enter"});
    else if (sketch && (key === " " || key === "Enter")) this.place(sketch.cursor);
    else if (!shape || !this.typeOn(shape, part, at, key, by)) return;
    event.preventDefault();
    this.draw();
  }

  typeOn(shape, part, at, key, by) {
    const isPress = key === " " || key === "Enter", isDelete = key === "Delete" || key === "Backspace";
    if (!isPress && (isFixed(shape) || part === "edge" || !(by || isDelete))) return false;
    if (part === "edge") at = this.split(shape, at);
    this.select(shape, at);
    if (by) this.shift(shape, shape.points, at, by);
    else if (isDelete && this.canRemoveCorner) {
      this.removeCorner();
      at = 0;
    }
    this.onChange({series: by && `moving ${this.draft.shapes.indexOf(shape)} ${at}`});
    this.focus(shape, at);
    return true;
  }

  focus(shape, at = NaN) {
    const part = `${this.draft.shapes.indexOf(shape)} ${Number.isNaN(at) ? "whole" : `corner ${at}`}`;
    find(`[data-part="${part}"]`, this.element)?.focus({preventScroll: true});
  }

  draw() {
    const {size} = this.view, focused = document.activeElement.dataset?.part;
    if (!size) return;
    const scaled = points => points.map(point => point.map((value, axis) => value * size[axis]));
    const labels = new Labels(...size), figures = [], handles = [];
    const handle = (kind, [cx, cy], part, title) => figure("g",
      {class: `handle ${kind}`, "data-part": part, tabindex: 0, role: "button", "aria-label": title},
      figure("circle", {class: "reach", cx, cy, r: kind === "edge" ? REACH * 0.6 : REACH}),
      figure("circle", {cx, cy, r: kind === "edge" ? 4 : 7}));
    this.draft.shapes.forEach((shape, index) => {
      const points = scaled(shape.points), path = pathOf(points), kind = shape.kind.replace(/s$/, "");
      const about = {class: shape === this.selected ? "shape selected" : "shape", "data-part": `${index} whole`};
      const group = figure("g", this.sketch ? {} : {...about, tabindex: 0, role: "button", "aria-label": titleOf(shape)},
        figure("polygon", {class: "reach", points: path, "stroke-width": 2 * REACH}), figure("polygon", {class: kind, points: path}));
      if (kind === "line") {
        const arrow = arrowOf(points, 28), [[x1, y1], [x2, y2]] = arrow;
        group.append(figure("polyline", {class: "line", points: pathOf(arrow)}),
          figure("text", {class: "way", x: x2 + (x2 - x1) / 2.4, y: y2 + (y2 - y1) / 2.4 + 4}, "in"));
      }
      figures[kind === "line" ? "push" : "unshift"](group); // or a zone would hide a line from the pointer
      labels.addAtTop(titleOf(shape), points, kind === "ignore" ? "#c8d0da" : MARKER);
      if (shape !== this.selected || isFixed(shape)) return;
      points.forEach((point, at) => {
        const middle = point.map((value, axis) => (value + points[(at + 1) % points.length][axis]) / 2);
        handles.push(handle(at === this.corner ? "corner picked" : "corner", point, `${index} corner ${at}`, `Point ${at + 1} of ${titleOf(shape)}`));
        if (kind !== "line") handles.push(handle("edge", middle, `${index} edge ${at}`, `Add a point after point ${at + 1}`));
      });
    });
    if (this.sketch) {
      const points = scaled([...this.sketch.points, this.sketch.cursor]), [x, y] = points.at(-1);
      handles.push(figure("polyline", {class: "line sketch", points: pathOf(points)}),
        ...points.slice(0, -1).map(([cx, cy]) => figure("circle", {class: "placed", cx, cy, r: 6})),
        figure("path", {class: "line", d: `M${x - 10} ${y}h20M${x} ${y - 10}v20`}));
    }
    this.element.classList.toggle("sketching", Boolean(this.sketch));
    this.element.replaceChildren(...figures, ...labels.figures, ...handles);
    if (focused) find(`[data-part="${focused}"]`, this.element)?.focus({preventScroll: true});
  }
}
