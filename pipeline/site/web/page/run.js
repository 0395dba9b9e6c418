// What is known of the run, and whether it still answers.


const OVERVIEW_EVERY_MS = 1000, AWAY_AFTER_MS = 3500, RATE_SAMPLES = 4, TROUBLE_LASTS_S = 60;

// `status` is connecting, live, away or locked.
const run = {status: "connecting", about: null, streams: new Map(), answeredAt: 0, onChange() {}};

function withRates(stream, seconds) {
  const known = run.streams.get(stream.name);
  const goesOn = known?.life === stream.life && run.status === "live";
  const samples = goesOn && known.state === "running" ? known.samples.slice(1 - RATE_SAMPLES) : [];
  samples.push({seconds, delivered: stream.delivered});
  const span = seconds - samples[0].seconds;
  const rate = stream.state === "running" && span > 0 ? (stream.delivered - samples[0].delivered) / span : null;
  const droppedAt = goesOn && stream.dropped > known.dropped ? seconds : goesOn ? known.droppedAt : -Infinity;
  return {...stream, samples, rate, droppedAt, isDropping: seconds - droppedAt < TROUBLE_LASTS_S};
}

function setStatus(status) {
  run.status = status;
  run.onChange();
}

async function readOverview() {
  const about = await requestJson("overview", {patience: AWAY_AFTER_MS});
  run.streams = new Map(about.streams.map(stream => [stream.name, withRates(stream, about.seconds)]));
  Object.assign(run, {about, answeredAt: performance.now()});
  setStatus("live");
}

async function followRun() {
  // Apart from the requests, as a frozen run leaves them hanging.
  setInterval(() => {
    const isLate = performance.now() - run.answeredAt > AWAY_AFTER_MS;
    if (isLate && run.status === "live") setStatus(document.hidden ? "connecting" : "away");
  }, 250);
  for (;; await sleep(OVERVIEW_EVERY_MS)) {
    if (document.hidden) continue;
    try {
      await readOverview();
    } catch (error) {
      const asks = error.status === 401 && (run.status !== "locked" || sessionStorage.token);
      run.problem = error.message;
      setStatus(error.status === 401 ? "locked" : "away");
      if (asks) await askForToken();
    }
  }
}

// What may be said of a stream now. Nothing is, once the run is silent.
function stateOf(stream) {
  if (run.status !== "live") return {state: "unknown", notice: run.status === "away" ? "No answer from the run" : ""};
  const notices = {waiting: "Waiting", connecting: "Connecting…", ended: "Ended"};
  return {state: stream.state, notice: stream.fault ?? notices[stream.state] ?? ""};
}

function countsOf(stream) {
  const isNow = stateOf(stream).state === "running";
  return Object.entries(stream.counts ?? {}).map(([name, totals]) => [name, "in" in totals
    ? `${number(totals.in)} in, ${number(totals.out)} out`
    : `${isNow ? number(totals.inside) : "–"} inside, ${number(totals.entered)} in all`]);
}
