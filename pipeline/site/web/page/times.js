// Times in the site's time zone, wherever the browser is. The run sends the zone's offsets from
// UTC, as a machine's zone need not have a name that a browser knows.

// Each is [since, offset] in seconds, and lasts up to the next.
const offsetAt = seconds => (run.about.utc_offsets.findLast(([since]) => since <= seconds) ?? run.about.utc_offsets[0])[1];

// Like Europe/Berlin, or CET/CEST. It is for people to read, and not for `Intl`.
const zoneName = () => run.about?.timezone ?? "";

// Like 2026-01-31 14:00:00, from seconds since 1970.
const localTime = seconds => new Date(Math.floor(seconds + offsetAt(seconds)) * 1000).toISOString().slice(0, 19).replace("T", " ");

// Seconds since 1970, from a date with or without a time of day and an offset, or NaN. A time that the
// clocks skip is the moment of their change. Of one that they show twice, `isEnd` takes the second.
function secondsOf(localText, {isEnd = false} = {}) {
  const [, day, time = "00:00", given] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[-+]\d\d:\d\d)?)?$/.exec(localText.trim()) ?? [];
  if (!day) return NaN;
  if (given) return Date.parse(`${day}T${time}${given}`) / 1000;
  const shown = Date.parse(`${day}T${time}Z`) / 1000, offsets = run.about.utc_offsets;
  const moments = offsets.map(([, offset]) => shown - offset).filter(moment => offsetAt(moment) === Math.round(shown - moment));
  if (moments.length) return (isEnd ? Math.max : Math.min)(...moments);
  return offsets.find(([since, offset]) => since + offset > shown)?.[0] ?? NaN;
}

// As `localTime`, but a time that the clocks show twice gets its offset, like 02:30:00+01:00.
function exactTime(seconds, {withSeconds = true} = {}) {
  const text = localTime(seconds), offset = offsetAt(seconds);
  const isRepeated = secondsOf(text) !== secondsOf(text, {isEnd: true});
  const suffix = `${offset < 0 ? "-" : "+"}${new Date(Math.abs(offset) * 1000).toISOString().slice(11, 16)}`;
  return text.slice(0, withSeconds ? 19 : 16) + (isRepeated ? suffix : "");
}

const dayAfter = (day, days) => new Date(Date.parse(day) + days * 86400000).toISOString().slice(0, 10);
const zoneNote = () => run.about ? `Times are in ${zoneName()}.` : "";

// The camera's view, at a time in its recordings.
const momentAddress = (camera, seconds) => address("", {camera, at: seconds.toFixed(3)});
