// A camera's large picture: live video where it can be had, else analysed pictures, or its recordings.

const largeView = {
  view: new View({isLarge: true}),
  wantsVideo: null, // until somebody chooses

  get isRecorded() { return this.isOpen && this.player.at !== null; },

  // At a time in seconds since 1970, or live with null.
  open(name, at, {allowsVideo}) {
    Object.assign(this, {name, allowsVideo, asked: at, isOpen: false, liveLife: null});
    Object.assign(this.player, {at: null, problem: "", isPaused: true});
    this.view.clear({name});
  },

  close() {
    this.player.stop();
    this.isOpen = false;
  },

  update(stream) {
    if (!run.about) return;
    const {view, player, timeline} = this, hasTimeline = run.about.has_recordings && this.allowsVideo && (stream ? stream.live : this.asked || this.isRecorded);
    timeline.element.hidden = !hasTimeline;
    if (!this.isOpen) {
      this.isOpen = true;
      timeline.stream = null;
      if (hasTimeline && this.asked) this.playBack(this.asked);
    }
    if (hasTimeline && !timeline.stream) timeline.open(this.name, this.asked);
    if (hasTimeline) timeline.update();
    if (!this.isRecorded) stream ? view.follow(stream) : view.isRunning = false;
    // Masks and maps are only in the analysed pictures.
    if (view.picture && !view.isVideo) this.hasMasks = view.picture.has_masks;
    const mayBeVideo = this.allowsVideo && Boolean(stream?.live), wantsVideo = this.wantsVideo ?? !this.hasMasks;
    const life = mayBeVideo && wantsVideo && !this.isRecorded && view.isRunning && !document.hidden ? stream.life : null;
    if (life !== this.liveLife && !this.isRecorded) life ? player.live(this.name) : player.stop();
    this.liveLife = life;
    find("#as-video").hidden = !mayBeVideo || this.isRecorded;
    find("#as-video input").checked = wantsVideo;
    this.showState();
  },

  showState() {
    const {view, player} = this;
    if (!this.isOpen) return;
    find("#with-sound").hidden = !(player.hasSound || player.withSound && player.playing);
    if (!this.timeline.element.hidden && this.timeline.stream) this.timeline.showCursor();
    if (!this.isRecorded) return void write(find("#of-the-video"), player.playing ? player.problem : "");
    if (!player.isLoading && !player.problem) this.shownFirst ??= player.at;
    const skipped = this.shownFirst - this.wanted > WRITTEN_AFTER_S;
    write(find("#of-the-video"), skipped ? `Nothing was recorded at ${exactTime(this.wanted)}. This is the next recording.` : "");
    const isSlow = player.isLoading && performance.now() - this.wantedAt > 700;
    view.mark(player.problem || isSlow ? "waiting" : "running", player.problem || (isSlow ? "Loading…" : ""));
  },

  // The address follows, so that it can be bookmarked and sent on.
  goTo(at) {
    const isLive = at === null || at > run.about.now - 0.5 && run.streams.has(this.name);
    history.replaceState(null, "", isLive ? address("", {camera: this.name}) : momentAddress(this.name, at));
    if (isLive && !this.isRecorded) return;
    if (isLive) {
      this.player.stop();
      this.player.at = this.liveLife = null;
      this.view.clear({name: this.name});
    } else this.playBack(at);
    cameraView.update();
  },

  playBack(at) {
    Object.assign(this, {wanted: at, wantedAt: performance.now(), shownFirst: null, liveLife: null});
    this.view.isVideo = true;
    this.player.playBack(this.name, at);
  },
};

largeView.player = new Player(largeView.view, () => largeView.showState());
largeView.timeline = new Timeline(largeView.player, at => largeView.goTo(at));
find("#large").append(largeView.view.element);
find("#large").after(largeView.timeline.element);
find("#as-video input").onchange = ({target}) => {
  largeView.wantsVideo = target.checked;
  cameraView.update();
};
find("#with-sound input").onchange = ({target}) => {
  const {player, name} = largeView;
  player.withSound = target.checked;
  if (largeView.isRecorded) largeView.playBack(player.at);
  else player.live(name);
};
// A browser has six connections to the run, so a tab that is not shown gives its own back.
document.addEventListener("visibilitychange", () => {
  if (largeView.isRecorded) document.hidden ? largeView.player.stop() : largeView.playBack(largeView.player.at);
  if (largeView.isOpen) cameraView.update();
});
