// The form that adds a camera.

async function addCamera() {
  const dialog = find("#new-camera");
  write(find(".quiet", dialog), run.about.has_store ? "" : "The run has no --store, so this camera is lost at a restart.");
  const added = await fillIn(dialog, given =>
    change("POST", "cameras", Object.fromEntries(Object.entries(given).filter(([, value]) => value))));
  if (!added) return;
  if (added.not_kept) await ask(added.not_kept);
  await readOverview().catch(() => {});
  location.hash = address("", {camera: added.name});
}

find("#add").onclick = addCamera;
