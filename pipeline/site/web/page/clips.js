// The pictures and clips of alerts.

const CLIP_CLOSES_S = 2, LONGEST_CLIP_S = 180;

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

// A file's clip is cut only when the last alert that shares it is over.
async function clipOnceThere(event) {
  const late = run.about.now - Date.parse(event.utc) / 1000 - run.about.clip_after - CLIP_CLOSES_S;
  if (late < 0 && run.status === "live") return null;
  return request(clipPath(event.clip), {patience: 300000}).catch(error => {
    if (error.status !== 404 || late > LONGEST_CLIP_S) throw error;
  });
}

async function play(event, title) {
  const dialog = find("#player"), [video, picture, link] = ["video", "img", "a"].map(tag => find(tag, dialog));
  const say = text => write(find(".problem", dialog), text), turn = dialog.turn = {};
  const isOver = () => !dialog.open || dialog.turn !== turn;
  write(find("h3", dialog), title);
  video.hidden = link.hidden = picture.hidden = true;
  say("");
  dialog.onclose = () => { forgetFile(picture); forgetFile(video); video.load(); };
  find("button", dialog).onclick = () => dialog.close();
  dialog.showModal();
  try {
    await showFile(picture, event.picture).then(() => { picture.hidden = false; }, error => {
      if (!event.clip) throw error;
    });
    if (!event.clip) return;
    let file = null;
    say("Loading the clip…");
    while (!isOver() && !(file = await clipOnceThere(event))) {
      say("The clip is still being recorded…");
      await sleep(1000);
    }
    if (isOver()) return;
    Object.assign(link, {href: video.src = URL.createObjectURL(file), download: event.clip.split("/").pop(), hidden: false});
    const refuse = () => say("This browser cannot play the camera's codec. Download the clip instead.");
    video.onerror = refuse;
    video.onloadeddata = () => {
      if (!video.videoWidth) return refuse();
      [video.hidden, picture.hidden] = [false, true];
      say("");
      video.play().catch(() => {});
    };
  } catch (error) {
    say(error.message);
  }
}
