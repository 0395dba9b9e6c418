// Requests, and the token that they carry.

const NO_ANSWER = "The run does not answer. It may have ended, or the network may be down.";
const NO_TOKEN = "Nothing was changed, as that needs the token.";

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

// The run's own errors are plain text. A proxy's are pages, and when it gets no answer, neither have we.
async function errorOf({status, headers}, body) {
  const isOwn = headers.get("Content-Type")?.startsWith("text/plain") && body.size && status !== 502 && status !== 504;
  if (isOwn) return Object.assign(new Error(await body.text()), {status});
  if (status >= 500) return new Error(`The run does not answer the proxy in front of it (error ${status}).`);
  return Object.assign(new Error(`A proxy in front of the run refused the request (error ${status}).`), {status});
}

// Throws an error that can be shown, with a `status` if there was an answer. Only a change asks for the token by itself.
async function request(path, {patience = 15000, ...options} = {}) {
  for (;;) {
    const headers = {...options.headers};
    if (sessionStorage.token) headers.Authorization = `Bearer ${sessionStorage.token}`;
    let response, body;
    try {
      response = await fetch(path, {...options, headers, signal: AbortSignal.timeout(patience)});
      body = await response.blob();
    } catch {
      throw new Error(NO_ANSWER);
    }
    if (response.ok) return body;
    const {status} = response;
    if (status !== 401) throw await errorOf(response, body);
    if (!options.method) throw Object.assign(new Error("This page needs the token."), {status});
    if (!await askForToken()) throw Object.assign(new Error(NO_TOKEN), {status});
  }
}

async function requestJson(path, options) {
  const body = await request(path, options);
  if (body.type.startsWith("text/html")) throw new Error("A proxy answered in place of the run. Load the page again, as it may want a login.");
  return body.size ? JSON.parse(await body.text()) : null;
}

// Its error `isUncertain` if the change may have been made all the same.
async function change(method, path, body, headers) {
  if (run.status === "away") throw new Error(`Nothing was changed. ${NO_ANSWER}`);
  try {
    // The first line of a run compiles the tracker.
    return await requestJson(path, {method, headers, body: body && JSON.stringify(body), patience: 90000});
  } catch (error) {
    const reason = error.message.replace(/^The request: (.)/, (_, letter) => letter.toUpperCase());
    const isUncertain = !error.status || error.status >= 500;
    throw Object.assign(error, {isUncertain, reason, message: isUncertain ? `${reason} The change may have been made all the same.` : reason});
  }
}

const cameraPath = name => `cameras/${encodeURIComponent(name)}`;
