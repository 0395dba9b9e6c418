// The address says which view is shown, so that Back and bookmarks work.

let shownView = null;

function route() {
  const asked = new URLSearchParams(location.hash.slice(1)), before = shownView;
  before?.hide();
  const views = {camera: cameraView, events: eventsView, objects: objectsView, history: historyView, "": wall};
  const name = Object.keys(views).find(key => !key || asked.has(key));
  shownView = views[name];
  for (const view of Object.values(views)) view.element.hidden = view !== shownView;
  const current = address(name === "camera" ? "" : name, {type: asked.get("type") === "alert" && "alert"});
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.getAttribute("href") === current ? "page" : null;
  document.title = asked.has("camera") ? `${asked.get("camera")} · pipeline` : "pipeline";
  scrollTo(0, 0);
  shownView.show(asked);
}

run.onChange = () => {
  const streams = [...run.streams.values()], running = streams.filter(stream => stream.state === "running");
  const rate = running.reduce((sum, stream) => sum + stream.rate, 0), isLive = run.status === "live";
  const overload = isLive && run.about.overloaded && `The run cannot keep up: ${run.about.overloaded}`;
  const problems = isLive ? [...run.about.faults, overload] : [{away: NO_ANSWER, locked: run.problem}[run.status]];
  document.body.dataset.status = run.status;
  write(find("#totals"), isLive ? `${running.length} of ${streams.length} running · ${number(rate)} fps`
    : {away: "No answer", locked: "Locked", connecting: "Connecting…"}[run.status]);
  find("#banner").hidden = !write(find("#banner p"), problems.filter(Boolean).join("\n")).textContent;
  find("#banner button").hidden = run.status !== "locked";
  shownView.update();
};

find("#banner button").onclick = askForToken;
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
route();
followRun();
for (let i = 0; i < PICTURES_AT_ONCE; i++) followPictures();
