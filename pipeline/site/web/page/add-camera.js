// The forms that add a camera, and that correct its URL and login.

const additions = new Map(); // by name: those under way, which a cancelled one still is until it is taken back

const filledIn = given => Object.fromEntries(Object.entries(given).filter(([, value]) => value));

// A request cannot be called back, so the camera of a cancelled one is removed again.
async function postCamera(keys, cancelled) {
  const {name} = keys, wasThere = run.streams.has(name);
  if (cancelled.aborted) return null;
  try {
    const added = await change("POST", "cameras", keys).catch(async error => {
      const found = error.isUncertain && !wasThere && await requestJson(cameraPath(name)).catch(() => null);
      if (!found) throw error;
      return {name};
    });
    if (!cancelled.aborted) return added;
    await change("DELETE", cameraPath(name)).catch(error => ask(`${name} was added before you cancelled, and may still be there. ${error.message}`));
  } catch (error) {
    if (!cancelled.aborted) throw error;
    if (error.isUncertain) ask(`${name} may have been added before you cancelled. ${error.message}`);
  }
  return null;
}

async function addCamera() {
  const dialog = find("#new-camera");
  write(find(".quiet", dialog), run.about.has_store ? "" : "The run has no --store, so this camera is lost at a restart.");
  const added = await fillIn(dialog, (given, cancelled) => {
    const post = () => postCamera(filledIn(given), cancelled);
    const addition = Promise.resolve(additions.get(given.name)).then(post, post);
    additions.set(given.name, addition);
    return addition.finally(() => additions.get(given.name) === addition && additions.delete(given.name));
  });
  if (!added) return;
  if (added.not_kept) await ask(added.not_kept);
  await readOverview().catch(() => {});
  location.hash = address("", {camera: added.name});
}

// `camera` is as the run describes it. Gives whether it was changed.
async function correctLogin(name, camera) {
  const dialog = find("#correct-login"), {url, detect_url: detectUrl} = find("form", dialog).elements;
  [url.placeholder, detectUrl.placeholder] = [camera.address, camera.detect_address].map(own => `As it is: ${own}`);
  detectUrl.parentElement.hidden = !camera.detect_address;
  write(find(".keeping", dialog), camera.not_kept ?? "");
  const changed = await fillIn(dialog, async (given, cancelled) => {
    const keys = filledIn(given);
    if (!Object.keys(keys).length) throw new Error("Fill in what is to change.");
    // A login that was given by itself would win over the one in the new URL.
    if (/^[^/]*\/\/[^/]*@/.test(given.url) && !given.user && !given.password) keys.user = keys.password = null;
    const answer = await change("PATCH", cameraPath(name), keys);
    if (cancelled.aborted) ask(`The URL or login of ${name} was changed before you cancelled.`);
    return answer;
  });
  if (changed?.not_kept) await ask(changed.not_kept);
  return Boolean(changed);
}

find("#add").onclick = addCamera;
