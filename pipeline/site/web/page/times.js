// Times in the site's time zone, wherever the browser is.

const clocks = new Map();

// Like 2026-01-31 14:00:00, from seconds since 1970.
function localTime(seconds) {
  const {timezone: timeZone} = run.about;
  if (!clocks.has(timeZone)) clocks.set(timeZone, new Intl.DateTimeFormat("sv", {timeZone, dateStyle: "short", timeStyle: "medium"}));
  return clocks.get(timeZone).format(seconds * 1000);
}

// The camera's view, at a time in its recordings.
const momentAddress = (camera, seconds) => address("", {camera, at: seconds.toFixed(3)});
