// A camera's settings while they are edited, and what has to be sent to save them.

const BY_NAME = ["lines", "zones", "alerts"];
const KINDS = {lines: "line", zones: "zone", ignore: "ignored area"};

const rounded = points => points.map(point => point.map(value => Number(value.toFixed(4))));

function isInside([x, y], points) {
  return points.reduce((isIn, [x1, y1], index) => {
    const [x2, y2] = points.at(index - 1);
    return isIn !== ((y1 > y) !== (y2 > y) && x < x1 + (x2 - x1) * (y - y1) / (y2 - y1));
  }, false);
}

// Each key, line, zone and alert that differs, with null for one that is gone.
function differences(before, after) {
  const changes = byName();
  for (const key of Object.keys(byName(before, after))) {
    if (BY_NAME.includes(key)) {
      const [old, now] = [byName(before[key]), byName(after[key])];
      const names = Object.keys(byName(old, now)).filter(name => !same(old[name], now[name]));
      if (names.length) changes[key] = Object.fromEntries(names.map(name => [name, now[name] ?? null]));
    } else if (!same(before[key], after[key])) changes[key] = after[key] ?? null;
  }
  return changes;
}

class Draft {
  // Shapes are edited in fractions of the picture, which fit any size. Those left alone stay as stated.
  constructor(camera, {width, height}) {
    const {settings, shared, choices} = this.camera = camera;
    const shapeOf = (kind, name, stated, isShared) => {
      const {points, streams, ...more} = Array.isArray(stated) ? {points: stated} : stated;
      const inPixels = Math.max(...points.flat()) > 2;
      const fractions = rounded(inPixels ? points.map(([x, y]) => [x / width, y / height]) : points);
      return {kind, name, points: fractions, more, isShared, stated, statedPoints: fractions};
    };
    this.shapes = [
      ...["lines", "zones"].flatMap(kind => Object.entries(byName(shared[kind], settings[kind])).map(
        ([name, stated]) => shapeOf(kind, name, stated, !(name in byName(settings[kind]))))),
      ...(shared.ignore ?? []).map(stated => shapeOf("ignore", "", stated, true)),
      ...(settings.ignore ?? []).map(stated => shapeOf("ignore", "", stated, false)),
    ];
    this.alerts = byName(structuredClone(settings.alerts));
    this.classes = new Set(choices.reported);
    this.conf = choices.conf?.default;
  }

  get changes() { return differences(this.camera.settings, this.settings); }
  get isChanged() { return Object.keys(this.changes).length > 0; }

  get settings() {
    const {settings, shared, choices} = this.camera;
    const own = {...settings, lines: byName(), zones: byName(), ignore: [], alerts: this.alerts};
    for (const {kind, name, points, more, isShared, stated, statedPoints} of this.shapes) {
      const isMoved = !same(points, statedPoints);
      const value = !isMoved ? stated : Object.keys(more).length ? {points, ...more} : points;
      if (isShared && !isMoved) continue;
      if (kind === "ignore") own.ignore.push(value);
      else own[kind][name] = value;
    }
    if (!own.ignore.length && settings.ignore?.length !== 0) delete own.ignore;
    if (!same([...this.classes].sort(), [...choices.reported].sort())) {
      own.classes = [...this.classes];
      if (!this.classes.size && !shared.classes) delete own.classes;
    }
    if (this.conf !== choices.conf?.default) {
      const byClass = Object.keys(choices.conf).length > 1;
      own.conf = byClass ? {...(typeof settings.conf === "object" && settings.conf), default: this.conf} : this.conf;
    }
    return own;
  }

  isNamed(name) { return this.shapes.some(shape => shape.name === name); }

  add(kind, points) {
    let count = 1;
    while (this.isNamed(`${KINDS[kind]} ${count}`)) count++;
    const shape = {kind, name: kind === "ignore" ? "" : `${KINDS[kind]} ${count}`, points: rounded(points), more: {}};
    this.shapes.push(shape);
    return shape;
  }

  alertsOn(shape, alerts = this.alerts) {
    return Object.entries(alerts).filter(([, alert]) => shape.name && alert[KINDS[shape.kind]] === shape.name);
  }

  rename(shape, name) {
    for (const [, alert] of this.alertsOn(shape)) alert[KINDS[shape.kind]] = name;
    shape.name = name;
  }

  remove(shape) {
    for (const [name] of this.alertsOn(shape)) delete this.alerts[name];
    this.shapes = this.shapes.filter(other => other !== shape);
  }

  reports({label, score, box: [x1, y1, x2, y2]}, {width, height}) {
    const centre = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height];
    const conf = label === "default" ? this.conf : byName(this.camera.choices.conf)[label] ?? this.conf;
    return score >= conf && (!this.classes.size || this.classes.has(label))
      && !this.shapes.some(shape => shape.kind === "ignore" && isInside(centre, shape.points));
  }
}
