// Requests, the token, and whether the run still answers.

const OVERVIEW_EVERY_MS = 1000, AWAY_AFTER_MS = 3500, RATE_SAMPLES = 4, TROUBLE_LASTS_S = 60;
const NO_ANSWER = "The run does not answer. It may have ended, or the network may be down.";
const NO_TOKEN = "Nothing was changed, as that needs the token.";

// `status` is connecting, live, away or locked.
const run = {status: "connecting", about: null, streams: new Map(), answeredAt: 0, onChange() {}};
let login = null;

function askForToken() {
  const problem = sessionStorage.token ? "That token was refused." : "";
  delete sessionStorage.token;
  login ??= fillIn(find("#login"), ({token}) => token.replace(/[^!-~]/g, ""), problem).then(token => {
    if (token) sessionStorage.token = token;
    login = null;
    return Boolean(token);
  });
  return login;
}

// Throws an error that can be shown. Only a change asks for the token by itself.
async function request(path, {patience = 15000, ...options} = {}) {
  for (;;) {
    const headers = {...options.headers};
    if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
    let response, body;
    try {
      response = await fetch(path, {...options, headers, signal: AbortSignal.timeout(patience)});
      body = await response.blob();
    } catch {
      throw new Error(options.method ? `${NO_ANSWER} Look whether the change was made once it is back.` : NO_ANSWER);
    }
    if (response.ok) return body;
    const {status} = response;
    if (status !== 401) throw Object.assign(new Error(await body.text()), {status});
    if (!options.method) throw Object.assign(new Error("This page needs the token."), {status});
    if (!await askForToken()) throw Object.assign(new Error(NO_TOKEN), {status});
  }
}

async function requestJson(path, options) {
  const body = await request(path, options);
  return body.size ? JSON.parse(await body.text()) : null;
}

function change(method, path, body, headers) {
  if (run.status === "away") throw new Error(`Nothing was changed. ${NO_ANSWER}`);
  // The first line of a run compiles the tracker.
  return requestJson(path, {method, headers, body: body && JSON.stringify(body), patience: 90000});
}

const cameraPath = name => `cameras/${encodeURIComponent(name)}`;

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
