// The boxes of any frame of a video, from those of the frames that were analysed.

const SAME_FRAME_S = 0.002, LONGEST_GLIDE_S = 2.5, LONGEST_HOLD_S = 1, KEPT_S = 5, LEAST_OVERLAP = 0.2;

const areaOf = box => (box[2] - box[0]) * (box[3] - box[1]);

function partnerOf(one, others) {
  if (one.track_id) return others.find(other => other.track_id === one.track_id);
  const likeness = ({box, label}) => label === one.label && overlap(box, one.box) / Math.max(areaOf(box), areaOf(one.box));
  return others.filter(other => !other.track_id && likeness(other) > LEAST_OVERLAP).sort((a, b) => likeness(b) - likeness(a))[0];
}

// Its corners and limbs move with its box.
function glided(one, other, share) {
  const box = one.box.map((value, side) => value + share * (other.box[side] - value)), nearer = share < 0.5 ? one : other;
  const from = nearer.box, moved = points => points.map(point => point.map((value, axis) =>
    box[axis] + (value - from[axis]) * (box[axis + 2] - box[axis]) / (from[axis + 2] - from[axis] || 1)));
  return {...nearer, box, corners: nearer.corners && moved(nearer.corners), strokes: nearer.strokes?.map(moved)};
}

function between(before, after, share) {
  const unpaired = new Set(after.detections);
  const detections = before.detections.flatMap(one => {
    const other = partnerOf(one, [...unpaired]);
    unpaired.delete(other);
    return other ? glided(one, other, share) : share < 0.5 ? one : [];
  });
  return {...before, detections: share < 0.5 ? detections : [...detections, ...unpaired]};
}

// Each result has its `time` in the video. Its `utc` tells whether the video skips anything before the next.
class Boxes {
  results = [];

  add(result) { this.results.push(result); }

  forgetBefore(time) {
    this.results.splice(0, this.results.findLastIndex(result => result.time < time - KEPT_S));
  }

  at(time, utc) {
    const place = this.results.findLastIndex(result => result.time <= time + SAME_FRAME_S);
    const [before, after] = [this.results[place], this.results[place + 1]];
    if (before && time - before.time <= SAME_FRAME_S) return before;
    if (before && after && Math.abs(after.utc - before.utc) <= LONGEST_GLIDE_S) {
      return between(before, after, (time - before.time) / (after.time - before.time));
    }
    if (before && Math.abs(utc - before.utc) <= LONGEST_HOLD_S) return before;
    return (before ?? after) && {...before ?? after, detections: [], captions: []};
  }
}
