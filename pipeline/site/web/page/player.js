// Plays a camera's own packets, live or recorded. Each frame is drawn together with its boxes.

const Source = window.MediaSource ?? window.ManagedMediaSource;
const CAN_PLAY = Boolean(Source && window.VideoFrame && HTMLVideoElement.prototype.requestVideoFrameCallback);
const NO_CODEC = "This browser cannot play the camera's codec.";
const STEER_EVERY_MS = 100, RETRY_MS = 1000, READ_AHEAD_S = 6, ON_DISK_AFTER_S = 10, PAST_DAMAGE_S = 2;
// Live video stays behind the newest packet by the age of the results, and by a margin that grows with each stall.
const LEAST_MARGIN_S = 0.4, LARGEST_MARGIN_S = 3, LONGEST_WAIT_FOR_BOXES_S = 5, LONGEST_WAIT_FOR_NEXT_S = 0.5, JUMP_BEYOND_S = 0.6;

const unplayable = message => Object.assign(new Error(message), {status: 415});
const damaged = () => Object.assign(new Error("The browser cannot decode the video here."), {isDamage: true});
const eventOf = (target, type) => new Promise(resolve => target.addEventListener(type, resolve, {once: true}));

// Gives the boxes of an MP4 as they become complete: `media` for the browser, and the run's `notes`.
async function* boxesOf(response) {
  const reader = response.body.getReader();
  let parts = [], length = 0, needed = 8;
  for (let read; !(read = await reader.read()).done;) {
    parts.push(read.value);
    if ((length += read.value.length) < needed) continue;
    const bytes = concatenated(parts), sizes = new DataView(bytes.buffer), media = [], notes = [];
    let start = 0;
    while ((needed = start + 8 <= length ? Math.max(8, sizes.getUint32(start)) : 8) <= length - start) {
      const box = bytes.subarray(start, start += needed);
      if (String.fromCharCode(...box.subarray(4, 8)) === "free") notes.push(JSON.parse(new TextDecoder().decode(box.subarray(8))));
      else media.push(box);
    }
    [parts, length] = [[bytes.subarray(start)], length - start];
    yield {media, notes};
  }
}

function concatenated(parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  parts.reduce((start, part) => (whole.set(part, start), start + part.length), 0);
  return whole;
}

// One run of the video element, through MP4s that follow each other. It ends with `stop`.
class Playing {
  constructor(video, onFrame) {
    Object.assign(this, {video, boxes: new Boxes(), pieces: [], source: new Source(), stopper: new AbortController()});
    this.opened = eventOf(this.source, "sourceopen");
    video.src = URL.createObjectURL(this.source);
    const onPresented = (_, {mediaTime}) => {
      this.callback = video.requestVideoFrameCallback(onPresented);
      // The element may have moved on since, but a frame keeps its own time.
      const frame = new VideoFrame(video), stated = frame.timestamp / 1e6;
      const time = Math.abs(stated - mediaTime) < 1 ? stated : mediaTime;
      this.utc = this.utcOf(time);
      if (this.hasBegun) onFrame(frame, this.boxes.at(time, this.utc));
      frame.close();
    };
    this.callback = video.requestVideoFrameCallback(onPresented);
    this.timer = setInterval(() => this.steer(), STEER_EVERY_MS);
  }

  get isStopped() { return this.stopper.signal.aborted; }
  get end() { return this.video.buffered.length ? this.video.buffered.end(this.video.buffered.length - 1) : 0; }

  utcOf(time) {
    return time + (this.pieces.findLast(piece => piece.start <= time + SAME_FRAME_S) ?? this.pieces[0]).utc;
  }

  stop() {
    this.stopper.abort();
    clearInterval(this.timer);
    this.video.cancelVideoFrameCallback(this.callback);
    URL.revokeObjectURL(this.video.src);
    this.video.removeAttribute("src");
    this.video.load();
  }

  steer() {
    const {buffered, currentTime} = this.video;
    this.boxes.forgetBefore(currentTime);
    for (let next = 1; next < buffered.length; next++) { // a browser would wait for ever at a hole
      const isAtHole = currentTime > buffered.end(next - 1) - 0.1 && currentTime < buffered.start(next);
      if (isAtHole && !this.video.paused) this.video.currentTime = buffered.start(next);
    }
  }

  // Adds one MP4. Gives its first note, or null if there is none or it is of another type than those before.
  async add(path, values) {
    const response = await answerTo(`${path}?${new URLSearchParams(values)}`, {signal: this.stopper.signal});
    let piece = null, waiting = [];
    for await (const {media, notes} of response.status === 204 ? [] : boxesOf(response)) {
      for (const note of notes) {
        if (!note.type) this.onResult({...note, time: note.time + piece.shift, utc: note.time + piece.shift + piece.utc});
        else if (!(piece = await this.begin(note))) return null;
      }
      waiting.push(...media);
      if (!piece || !waiting.length) continue;
      if (this.video.error) throw damaged();
      this.buffer.appendBuffer(concatenated(waiting.splice(0)));
      await eventOf(this.buffer, "updateend");
      await this.onAppended();
    }
    return piece;
  }

  async begin(note) {
    if (!Source.isTypeSupported(note.type)) throw unplayable(NO_CODEC);
    if (this.buffer && note.type !== this.pieces[0].type) return void (this.goesOnAfter = this.pieces.at(-1).segment);
    await this.opened;
    this.buffer ??= this.source.addSourceBuffer(note.type);
    const start = this.end || 1 + note.first - note.zero, shift = start - note.first;
    this.buffer.timestampOffset = shift + note.zero;
    this.pieces.splice(0, this.pieces.length - 100);
    this.pieces.push({...note, start, shift, utc: note.utc - shift});
    return this.pieces.at(-1);
  }

  onResult(result) { this.boxes.add(result); }
}

class LivePlaying extends Playing {
  ages = [];
  margin = LEAST_MARGIN_S;

  async run(values) {
    this.video.onwaiting = () => { if (!this.video.seeking && this.utc) this.margin = Math.min(this.margin + 0.1, LARGEST_MARGIN_S); };
    await this.add("live", {...values, boxes: 1});
  }

  onResult(result) {
    const step = result.time - (this.boxes.results.at(-1)?.time ?? result.time);
    if (this.hasBegun) this.ages = [...this.ages.slice(-50), this.end - result.time + Math.min(step, LONGEST_WAIT_FOR_NEXT_S)];
    super.onResult(result);
  }

  onAppended() { this.firstEnd ??= this.end || undefined; }

  steer() {
    super.steer();
    const {video} = this, wanted = this.end - this.margin - clamp(Math.max(...this.ages), 0, LONGEST_WAIT_FOR_BOXES_S);
    const late = wanted - video.currentTime;
    this.margin = Math.max(LEAST_MARGIN_S, this.margin - 0.002);
    if (this.hasBegun) {
      if (late > JUMP_BEYOND_S && !video.seeking) video.currentTime = wanted;
      video.playbackRate = late > 0.15 ? 1.15 : late < -0.15 ? 0.9 : 1;
    } else if (this.firstEnd && wanted >= Math.max(this.pieces[0].start, this.boxes.results[0]?.time ?? this.firstEnd + 2)) {
      this.hasBegun = true;
      video.currentTime = wanted;
      video.play().catch(() => {});
    }
  }
}

class RecordedPlaying extends Playing {
  // Returns when all is shown that this can show.
  async run(values, from, {isPaused, speed}) {
    Object.assign(this, {isPaused, speed});
    let piece = await this.add("playback", {...values, ...from});
    this.isEmpty = !piece;
    while (piece) piece = await this.add("playback", {...values, after: piece.segment});
    if (this.isEmpty || this.isStopped) return;
    this.source.endOfStream();
    this.seekOnceThere({isWhole: true});
    await eventOf(this.video, "ended");
  }

  async onAppended() {
    this.seekOnceThere({isWhole: false});
    while (this.hasBegun && this.end - this.video.currentTime > READ_AHEAD_S * this.speed && !this.isStopped) await sleep(STEER_EVERY_MS);
  }

  seekOnceThere({isWhole}) {
    const [{wanted, shift, start}] = this.pieces, time = Math.max(wanted + shift, start) + SAME_FRAME_S / 2;
    if (this.hasBegun || this.end <= time && !isWhole) return;
    this.hasBegun = true;
    Object.assign(this.video, {currentTime: time, playbackRate: this.speed});
    if (!this.isPaused) this.video.play().catch(() => {});
  }
}

const isoTime = seconds => new Date(Math.round(seconds * 1000)).toISOString();

// Shows a camera in a view. `problem` says why it does not.
class Player {
  constructor(view, onChange) {
    Object.assign(this, {view, onChange, withSound: false, isPaused: false, speed: 1, problem: "", at: null});
    this.video = element("video", {muted: true, playsInline: true, disableRemotePlayback: true, ariaHidden: true});
    view.stage.prepend(this.video);
  }

  get hasSound() { return Boolean(this.playing?.pieces[0]?.has_sound); }

  stop() {
    this.playing?.stop();
    Object.assign(this, {playing: null, turn: null, isLoading: false});
    this.view.isVideo = false;
  }

  // Goes on through reconnections, until it is stopped or knows that it cannot.
  async live(stream) {
    this.at = null;
    for (const turn = this.newTurn(); turn === this.turn;) {
      const error = await this.start(LivePlaying, stream);
      if (turn !== this.turn) return;
      this.view.isVideo = false;
      if (error?.status === 415 || error?.isDamage) this.say(`${error.message} These are the analysed pictures.`);
      if (error?.status === 415) return;
      await sleep(this.playing.hasShown ? 0 : error?.isDamage ? 3 * RETRY_MS : RETRY_MS);
    }
  }

  // From a time in seconds since 1970 on. `at` follows the frames.
  async playBack(stream, at) {
    const turn = this.newTurn();
    Object.assign(this, {at, isLoading: true});
    for (let after; ;) {
      const error = await this.start(RecordedPlaying, stream, after ? {after} : {since: isoTime(this.at)}, this);
      const {goesOnAfter, isEmpty, hasShown} = this.playing ?? {};
      if (turn !== this.turn) return;
      const isOnItsWay = isEmpty && run.about.now - this.at < ON_DISK_AFTER_S;
      if (error?.status || error?.isDamage && !hasShown) return this.say(error.message);
      if (!error && !goesOnAfter && !isOnItsWay) return this.say(isEmpty ? "Nothing is recorded from this time on." : "The recordings end here.");
      after = !error && goesOnAfter;
      if (error?.isDamage) this.at += PAST_DAMAGE_S;
      await sleep(after ? 0 : RETRY_MS); // such as after a long pause, when a proxy has hung up
      if (turn !== this.turn) return;
    }
  }

  pause(isPaused) {
    this.isPaused = isPaused;
    if (this.playing) this.playing.isPaused = isPaused;
    if (isPaused) this.video.pause();
    else if (this.playing?.hasBegun) this.video.play().catch(() => {});
    this.onChange();
  }

  setSpeed(speed) {
    this.speed = speed;
    if (this.at !== null && this.playing) this.video.playbackRate = this.playing.speed = speed;
  }

  newTurn() {
    this.playing?.stop();
    this.playing = null;
    this.problem = "";
    return this.turn = {};
  }

  say(problem) {
    Object.assign(this, {problem, isLoading: false});
    this.onChange();
  }

  // Gives the error that ended it, if any.
  async start(Kind, stream, ...more) {
    this.playing?.stop();
    if (!CAN_PLAY) return (this.playing = {stop() {}, pieces: []}), unplayable("This browser cannot play video as it arrives.");
    this.video.muted = !this.withSound;
    const playing = this.playing = new Kind(this.video, (frame, results) => {
      this.view.showFrame(frame, results);
      Object.assign(this, {at: this.at && playing.utc, isLoading: false, problem: ""});
      playing.hasShown = true;
      this.onChange();
    });
    const failed = new Promise(resolve => { this.video.onerror = () => resolve(damaged()); });
    return Promise.race([playing.run({stream, sound: Number(this.withSound)}, ...more).catch(error => error), failed]);
  }
}
