// Times in the site's time zone, wherever the browser is. The run sends the zone's offsets from
// UTC, as a machine's zone need not have a name that a browser knows.

// Each is [since, offset] in seconds, and lasts up to the next.
const offsetAt = seconds => (run.about.utc_offsets.findLast(([since]) => since <= seconds) ?? run.about.utc_offsets[0])[1];

// Like Europe/Berlin, or CET/CEST. It is for people to read, and not for `Intl`.
const zoneName = () => run.about?.timezone ?? "";

// Like 2026-01-31 14:00:00, from seconds since 1970.
const localTime = seconds => new Date(Math.floor(seconds + offsetAt(seconds)) * 1000).toISOString().slice(0, 19).replace("T", " ");

// Seconds since 1970, from a date with or without a time of day, or NaN. A time that the clocks
// skip is the moment of their change. Of one that they show twice, `isEnd` takes the second.
function secondsOf(localText, {isEnd = false} = {}) {
  const [, day, time = "00:00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?))?$/.exec(localText.trim()) ?? [];
  if (!day) return NaN;
  const shown = Date.parse(`${day}T${time}Z`) / 1000, offsets = run.about.utc_offsets;
  const moments = offsets.map(([, offset]) => shown - offset).filter(moment => offsetAt(moment) === Math.round(shown - moment));
  if (moments.length) return (isEnd ? Math.max : Math.min)(...moments);
  return offsets.find(([since, offset]) => since + offset > shown)?.[0] ?? NaN;
}

// The camera's view, at a time in its recordings.
const momentAddress = (camera, seconds) => address("", {camera, at: seconds.toFixed(3)});
