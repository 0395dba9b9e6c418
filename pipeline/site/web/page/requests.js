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
