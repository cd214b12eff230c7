// The labelling page. The server keeps every answer, so a reload loses nothing.

import { connect } from "./socket.js";

const STEP = 0.1;
const FINE_STEP = 0.02; // with Shift
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
const SHORTCUTS = { " ": "play", enter: "save", s: "skip", u: "undo", z: "undo", backspace: "undo" };

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
const sounds = new Map(); // clip → promise of a blob URL, or of null if it cannot be had
let state = { clips: [] };
let clip = null;
let point = { valence: 0, arousal: 0 };
let heard = false; // no clip can be rated before it has begun to play
let busy = true;

const ask = connect({
  onOpen: () => send({ cmd: "state" }),
  onClose() {
    busy = true;
    tell("Not connected. Your answers are safe: start `label` again to carry on.", true);
    enable();
  },
});

async function send(request, confirmation = "") {
  busy = true;
  const reply = await ask(request);
  tell(reply.ok ? confirmation : reply.error, !reply.ok);
  const latest = reply.ok ? reply : await ask({ cmd: "state" });
  busy = !latest.ok;
  if (latest.result) return showResult(latest.result);
  if (latest.ok) show(latest);
}

function show(latest) {
  state = latest;
  const { clips, rated, skipped, goal, total } = state;
  ui.count.textContent = `${rated} of ${goal} rated · ${skipped} skipped · ${total} clips in all`;
  Object.assign(ui.progress, { max: Math.max(goal, 1), value: rated });
  ui.finish.classList.toggle("primary", rated >= goal);
  if (!clips.length) ui.advice.textContent = "Every clip has been answered.";
  else if (rated >= goal) ui.advice.textContent = "That is a quarter. Finish, and the machine rates the rest; or go on.";
  else ui.advice.textContent = "Aim for a quarter of the clips. You can close this page and carry on later.";

  for (const [name, sound] of sounds) {
    if (!clips.includes(name) && sounds.delete(name)) sound.then((url) => url && URL.revokeObjectURL(url));
  }
  for (const name of clips) if (!sounds.has(name)) sounds.set(name, fetchSound(name));
  if (clip !== (clips[0] ?? null)) {
    clip = clips[0] ?? null;
    heard = false;
    place(state.undone ?? { valence: 0, arousal: 0 });
    ui.audio.pause();
    if (clip) play();
  }
  enable();
}

function fetchSound(name) {
  return fetch(`clips/${name}`)
    .then(async (response) => (response.ok ? URL.createObjectURL(await response.blob()) : null))
    .catch(() => null);
}

async function play() {
  const wanted = clip;
  // It may have been fetched ahead while `label` was down.
  if (!(await sounds.get(wanted)) && wanted === clip) sounds.set(wanted, fetchSound(wanted));
  const url = await sounds.get(wanted);
  if (wanted !== clip) return;
  if (!url) return tell("This clip cannot be played. Try again, or skip it.", true);
  ui.audio.src = url;
  try {
    await ui.audio.play();
    heard = wanted === clip;
    enable();
  } catch (error) {
    // Browsers allow no sound before the first key or click. An abort is the next clip's doing.
    if (error.name === "NotAllowedError") tell("Press Space to hear the clip.");
    else if (error.name !== "AbortError") tell(`This clip cannot be played: ${error.message}`, true);
  }
}

function place({ valence, arousal }) {
  const tidy = (value) => Math.round(Math.max(-1, Math.min(1, value)) * 100) / 100;
  point = { valence: tidy(valence), arousal: tidy(arousal) };
  ui.marker.style.left = `${50 + 50 * point.valence}%`;
  ui.marker.style.top = `${50 - 50 * point.arousal}%`;
  ui.position.textContent = describe(point);
}

function describe({ valence, arousal }) {
  const signed = (value) => (value > 0 ? "+" : value < 0 ? "−" : "") + Math.abs(value).toFixed(2);
  return `valence ${signed(valence)}, arousal ${signed(arousal)}`;
}

function enable() {
  ui.play.disabled = !clip;
  ui.skip.disabled = busy || !clip;
  ui.save.disabled = ui.plane.ariaDisabled = busy || !clip || !heard;
  ui.undo.disabled = busy || !(state.rated + state.skipped);
  ui.finish.disabled = busy || !state.rated;
}

function tell(text, isError = false) {
  ui.notice.textContent = text;
  ui.notice.className = isError ? "error" : "muted";
}

function showResult({ by_person, by_machine, agreement, manifest, command }) {
  ui.audio.pause();
  ui.outcome.textContent = `${manifest} has ${by_person} clips rated by you, and ${by_machine} by the machine.`;
  if (by_machine) {
    const [arousal, valence] = agreement.map((r) => r.toFixed(2));
    ui.agreement.textContent = `Guessing each of your ratings from the others, the machine reached a correlation of ${arousal} for arousal and ${valence} for valence, where 0 is chance and 1 is perfect.`;
  }
  ui.command.textContent = command;
  ui.work.hidden = true;
  ui.done.hidden = false;
  ask({ cmd: "close" });
}

const actions = {
  play() {
    tell("");
    play();
  },
  save: () => send({ cmd: "rate", clip, ...point }, `Saved ${describe(point)}`),
  skip: () => send({ cmd: "skip", clip }, "Skipped"),
  undo: () => send({ cmd: "undo" }, "Undone"),
  finish() {
    const early = `You have rated ${state.rated} of the ${state.goal} clips advised. Finish anyway?`;
    if (state.rated >= state.goal || confirm(early)) send({ cmd: "finish" });
  },
};

for (const [name, action] of Object.entries(actions)) {
  ui[name].onclick = (event) => {
    if (event.detail > 1) return; // a double click must not answer the next clip too
    if (event.detail) ui.plane.focus({ preventScroll: true }); // or Space would press it again
    if (!busy) action();
  };
}

ui.plane.onclick = (event) => {
  if (event.detail > 1 || !clip) return;
  if (!heard) return ui.play.click();
  const { left, top, width, height } = ui.plane.getBoundingClientRect();
  place({ valence: (2 * (event.clientX - left)) / width - 1, arousal: 1 - (2 * (event.clientY - top)) / height });
  ui.save.click();
};

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const onButton = event.target.matches("button") && [" ", "enter"].includes(key);
  const browsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (ui.work.hidden || onButton || browsers) return;
  if (event.key in ARROWS) {
    const [right, up] = ARROWS[event.key].map((way) => way * (event.shiftKey ? FINE_STEP : STEP));
    place({ valence: point.valence + right, arousal: point.arousal + up });
  } else if (key in SHORTCUTS) {
    if (!event.repeat) ui[SHORTCUTS[key]].click();
  } else return;
  event.preventDefault();
};

ui.audio.ontimeupdate = () => (ui.playhead.value = ui.audio.currentTime / ui.audio.duration || 0);
place(point);
