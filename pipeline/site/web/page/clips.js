// The pictures and clips of alerts.

const CLIP_CLOSES_S = 2, LONGEST_CLIP_S = 180, LATEST_PICTURE_S = 60;

const clipPath = name => `clips/${String(name).split("/").map(encodeURIComponent).join("/")}`;

// Files come through `request`, as an <img> or a <video> could not send the token.
async function showFile(target, name, patience) {
  const file = await request(clipPath(name), {patience});
  forgetFile(target);
  target.src = URL.createObjectURL(file);
}

function forgetFile(target) {
  URL.revokeObjectURL(target.src);
  target.removeAttribute("src");
}

const ageOf = event => run.about.now - Date.parse(event.utc) / 1000;

// Null while it may still come. An alert's event is quicker than its files, and a file's clip is
// cut only when the last alert that shares it is over.
function fileOnceThere(name, mayCome) {
  return request(clipPath(name), {patience: 300000}).catch(error => {
    if (error.status !== 404 || !mayCome) throw error;
    return null;
  });
}

async function clipOnceThere(event) {
  const late = ageOf(event) - run.about.clip_after - CLIP_CLOSES_S;
  return late < 0 && run.status === "live" ? null : fileOnceThere(event.clip, late <= LONGEST_CLIP_S);
}

async function play(event, title) {
  const dialog = find("#player"), turn = dialog.turn = {};
  const [video, picture, swap, moment, download] = ["video", "img", ".swap", ".moment", ".download"].map(part => find(part, dialog));
  const say = text => write(find(".problem", dialog), text);
  const isOver = () => !dialog.open || dialog.turn !== turn;
  const showVideo = isShown => {
    [video.hidden, picture.hidden] = [!isShown, isShown || !picture.src];
    write(swap, isShown ? "Show the picture" : "Show the clip");
    if (isShown) video.play().catch(() => {});
    else video.pause();
  };
  const offerSwap = () => { swap.hidden = !(picture.src && video.videoWidth); };

  async function loadPicture() {
    let file;
    while (!(file = await fileOnceThere(event.picture, ageOf(event) < LATEST_PICTURE_S)) && !isOver()) await sleep(500);
    if (isOver()) return;
    Object.assign(picture, {src: URL.createObjectURL(file), hidden: !video.hidden});
    offerSwap();
  }

  async function loadClip() {
    let file;
    say("Loading the clip…");
    while (!(file = await clipOnceThere(event)) && !isOver()) {
      say("The clip is still being recorded…");
      await sleep(1000);
    }
    if (isOver()) return;
    Object.assign(download, {href: video.src = URL.createObjectURL(file), download: event.clip.split("/").pop(), hidden: false});
    const refuse = video.onerror = () => say("This browser cannot play the camera's codec. Download the clip instead.");
    // The stated time is rounded, and might fall just before its frame.
    video.onloadedmetadata = () => { if (event.clip_time) video.currentTime = event.clip_time + 0.002; };
    video.onloadeddata = () => {
      if (!video.videoWidth) return refuse();
      say("");
      showVideo(true);
      offerSwap();
    };
  }

  const forget = () => { forgetFile(picture); forgetFile(video); video.load(); };
  forget();
  write(find("h3", dialog), title);
  say("");
  video.hidden = picture.hidden = swap.hidden = download.hidden = true;
  moment.hidden = !(run.about.has_recordings && run.streams.get(event.stream)?.live);
  if (!moment.hidden) moment.href = momentAddress(event.stream, Date.parse(event.utc) / 1000);
  swap.onclick = () => showVideo(video.hidden);
  moment.onclick = find(".close", dialog).onclick = () => dialog.close();
  dialog.onclose = () => dialog.open || forget(); // it may come after the next alert was opened
  dialog.showModal();
  const complain = error => isOver() || say(error.message);
  await Promise.all([
    event.picture && loadPicture().catch(error => event.clip || complain(error)),
    event.clip && loadClip().catch(complain),
  ]);
}
