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

function showBanner() {
  const banner = find("#banner"), isLive = run.status === "live", {cause} = run.overload;
  const faults = isLive ? run.about.faults.map(fault => fault === run.about.stuck ? `The run is stuck: ${fault}.` : fault)
    : [{away: NO_ANSWER, locked: run.problem}[run.status]];
  const overload = isLive && cause && !run.about.stuck && `Frames were lost in the last minute, as ${cause} could not keep up.`;
  banner.hidden = !write(find("p", banner), [...faults, overload].filter(Boolean).join("\n")).textContent;
  banner.classList.toggle("warning", !faults.length);
  find("button", banner).hidden = run.status !== "locked";
}

run.onChange = () => {
  const streams = [...run.streams.values()], running = streams.filter(stream => stateOf(stream).state === "running");
  const rate = running.reduce((sum, stream) => sum + stream.rate, 0), isLive = run.status === "live";
  document.body.dataset.status = run.status;
  write(find("#totals"), isLive ? `${running.length} of ${streams.length} running · ${number(rate)} fps`
    : {away: "No answer", locked: "Locked", connecting: "Connecting…"}[run.status]);
  showBanner();
  shownView.update();
};

find("#banner button").onclick = askForToken;
// The banner lies over the foot of the window, and the page can be scrolled clear of it.
new ResizeObserver(([{target}]) => document.documentElement.style.setProperty("--banner", `${target.offsetHeight}px`)).observe(find("#banner"));
history.scrollRestoration = "manual";
addEventListener("hashchange", route);
route();
followRun();
for (let i = 0; i < PICTURES_AT_ONCE; i++) followPictures();
