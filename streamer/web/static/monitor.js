// The live monitor. Whatever the daemon or a user wrote enters the page as text, never as markup.

import { SPAN_S, drawPlane, drawTrace, signed } from "./plots.js";
import { connect } from "./socket.js";

const DIMENSIONS = ["arousal", "valence"];
const STATES = {
  speech: "Speech",
  silence: "Silence",
  warming_up: "Warming up",
  paused: "Paused",
  no_input: "No input",
  offline: "Not connected",
};
const LEARNER_STATES = {
  off: "Off. The pool stays as it is.",
  starting: "Starting…",
  learning: "Training a model…",
  stalled: "It is not answering. The stream goes on.",
};
const EVENT_WORDS = {
  marker: ({ label }) => label,
  trigger_enter: ({ name }) => `${name} began`,
  trigger_leave: ({ name }) => `${name} ended`,
  new_speaker: () => "New speaker",
  input_lost: () => "Input lost",
  input_opened: () => "Input opened",
  learner_decision: ({ dimension, outcome }) => `Model of ${dimension} ${outcome}`,
  recording_started: ({ name }) => `Recording ${name}`,
  recording_stopped: ({ name }) => `Saved ${name}`,
};
const MARKED = ["marker", "new_speaker"];
const MAX_EVENTS = 100;
const STALE_MS = 2000;
const METER_FLOOR_DB = -70;

const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
function show(id, text) {
  if ($(id).textContent !== text) $(id).textContent = text; // or a selection would be lost
}
function showIfAny(id, text) {
  show(id, text ?? "");
  $(id).hidden = !text;
}
function duration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours} h ${minutes} min`;
  return `${minutes}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

let readings = [];
let events = [];
let summary = null;
let paused = null; // as last ordered by anyone; readings lag behind it by the echo's tail
let hold = null; // while the key is down: whether letting go resumes
let endingHolds = 0; // those whose resume the daemon has not yet answered
let recording = null;
let clippedUntil = 0;
let staleTimer;
let drawing = false;

// What the daemon says

const handlers = { affect: onReading, status: onStatus, summary: onSummary, event: onEvent };
const ask = connect({
  onMessage: (message) => handlers[message.topic]?.(message),
  onOpen: catchUp,
  onClose: () => goOffline("The daemon is not answering. This page reconnects by itself."),
});

async function catchUp() {
  [readings, events, summary, paused] = [[], [], null, null];
  const past = await ask({ cmd: "history" });
  if (!past.ok) return;
  const [firstReading, firstEvent] = [readings[0]?.t_mono ?? Infinity, events[0]?.number ?? Infinity];
  readings.unshift(...past.readings.filter((each) => each.t_mono < firstReading));
  events.unshift(...past.events.filter((each) => each.number < firstEvent && each.kind in EVENT_WORDS));
  listEvents();
  listRecordings();
}

function onReading(reading) {
  readings.push(reading);
  while (reading.t_mono - readings[0].t_mono > SPAN_S) readings.shift();
  if (paused === null) setPaused(reading.state === "paused");
  showState(reading.state);
  clearTimeout(staleTimer);
  staleTimer = setTimeout(goOffline, STALE_MS, "The readings have stopped.");

  if (reading.clipped) clippedUntil = reading.t_mono + 1;
  const clipped = reading.t_mono < clippedUntil;
  const level = Math.max(reading.level_db ?? METER_FLOOR_DB, METER_FLOOR_DB);
  $("level").firstChild.style.width = `${100 * (1 - level / METER_FLOOR_DB)}%`;
  $("level").ariaValueNow = level;
  $("level").classList.toggle("clipped", clipped);
  if (reading.seq % 5 === 0) { // digits that change 25 times a second cannot be read
    show("decibels", clipped ? "clipping" : reading.level_db === null ? "" : `${signed(reading.level_db, 0)} dB`);
    for (const name of DIMENSIONS) show(name, reading[name] === null ? "–" : signed(reading[name]));
  }
  if ($("triggers").textContent !== reading.triggers.join("")) {
    $("triggers").replaceChildren(...reading.triggers.map((name) => element("span", { textContent: name })));
  }
  redraw();
}

function onStatus({ source, mode, state, frozen, voting, parts }) {
  show("source", [source, mode === "live" ? parts.input?.device : mode].filter(Boolean).join(" · "));
  const failed = parts.recording?.error && `The recording has stopped: ${parts.recording.error}`;
  showIfAny("problem", (state === "no_input" && parts.input?.problem) || failed);
  $("frozen").hidden = !frozen;
  for (const name of DIMENSIONS) showVoting(name, voting[name] ?? []);
  showLearner(parts.learner);
  showRecording(parts.recording);
}

function onSummary(message) {
  summary = message;
  show("speaker", summary.speaker);
  show("speech-time", `${duration(summary.speech_s)} of ${duration(summary.elapsed_s)}`);
  for (const name of DIMENSIONS) {
    const moments = summary[name];
    show(`${name}-summary`, moments ? `${signed(moments.mean)}, SD ${moments.sd.toFixed(2)}` : "–");
  }
}

function onEvent(event) {
  if (event.kind === "paused" || event.kind === "resumed") setPaused(event.kind === "paused");
  if (event.kind.startsWith("recording_")) listRecordings();
  if (!(event.kind in EVENT_WORDS)) return;
  events = [...events.slice(1 - MAX_EVENTS), event];
  listEvents();
}

/** Old values must never look current. */
function goOffline(why) {
  showState("offline");
  showIfAny("problem", why);
  for (const id of [...DIMENSIONS, "decibels"]) show(id, "–");
  $("level").firstChild.style.width = 0;
  $("triggers").replaceChildren();
}

// What the page shows

function showState(state) {
  show("state", STATES[state]);
  $("state").dataset.state = state;
  $("controls").disabled = document.body.classList.toggle("offline", state === "offline");
}

function setPaused(value) {
  paused = value;
  show("pause", paused && !hold?.resumes ? "Resume" : "Pause");
}

function showVoting(dimension, votes) {
  const marks = votes.map((voted) => element("i", { className: voted ? "on" : "" }));
  $(`${dimension}-voting`).replaceChildren(...marks);
  const latest = readings.findLast((each) => each[`${dimension}_window`]);
  const words = [votes.length ? `${votes.filter(Boolean).length} of ${votes.length}` : "no speech yet"];
  if (votes.length && latest) words.push(`concordance ${latest[`${dimension}_concordance`].toFixed(2)}`);
  show(`${dimension}-consensus`, words.join(", "));
}

function showLearner(learner) {
  const { state = "off", problem, speech_s, needed_s, admitted, waiting } = learner ?? {};
  const gathering = state === "listening";
  const gathered = speech_s < needed_s ? `${duration(speech_s)} of the ${duration(needed_s)} it needs` : duration(speech_s);
  show("learner", gathering ? `Speech: ${gathered}` : (problem ?? LEARNER_STATES[state]));
  $("learner").classList.toggle("error", state === "failed" || state === "stalled");
  $("learner-progress").hidden = !gathering;
  if (gathering) $("learner-progress").value = speech_s / needed_s;
  show("learner-models", learner ? `${admitted} admitted, ${waiting} waiting` : "");
}

function showRecording({ name = null, seconds = 0 } = {}) {
  const input = $("record").elements.title;
  if (name || recording) input.value = name ?? "";
  recording = name;
  input.disabled = $("record").classList.toggle("on", Boolean(name));
  $("record").querySelector("button").textContent = name ? `Stop ${duration(seconds)}` : "Record";
}

const wordsFor = (event) => String(EVENT_WORDS[event.kind](event.details));

function listEvents() {
  const rows = events.map((event) => {
    const row = element("li");
    const time = new Date(event.t * 1000).toLocaleTimeString([], { hour12: false });
    row.append(element("time", { textContent: time }), wordsFor(event));
    return row;
  });
  $("events").replaceChildren(...rows.reverse());
}

async function listRecordings() {
  const { names = [] } = await ask({ cmd: "recordings" });
  const rows = names.map((name) => {
    const row = element("li");
    const href = `recordings/${encodeURIComponent(name)}.zip`;
    row.append(element("a", { href, download: "", textContent: `${name}.zip` }));
    return row;
  });
  $("recordings").replaceChildren(...rows);
}

function redraw() {
  if (drawing) return;
  drawing = true;
  requestAnimationFrame(() => {
    drawing = false;
    const marks = events
      .filter((event) => MARKED.includes(event.kind))
      .map((event) => ({ t_mono: event.t_mono, words: wordsFor(event) }));
    drawPlane($("plane").querySelector("canvas"), readings, summary);
    for (const name of DIMENSIONS) {
      drawTrace($(`${name}-trace`), name, readings, marks, { labelled: name === "arousal" });
    }
  });
}
new ResizeObserver(redraw).observe(document.querySelector("main"));

// What the user does

async function order(request) {
  const reply = await ask(request);
  showIfAny("refusal", reply.error);
  return reply;
}

function beginHold() {
  if (hold || $("controls").disabled) return;
  // A pause that was there before the key stays after it, unless the last hold is still ending it.
  hold = { resumes: !paused || endingHolds > 0 };
  $("hold").ariaPressed = true;
  order({ cmd: "pause" });
}

function endHold() {
  if (hold?.resumes) {
    endingHolds += 1;
    order({ cmd: "resume" }).finally(() => (endingHolds -= 1));
  }
  hold = null;
  $("hold").ariaPressed = false;
}

const typing = (event) => event.target instanceof HTMLInputElement;
addEventListener("keydown", (event) => {
  if (typing(event) || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.code === "Space") {
    event.preventDefault(); // it must not also press whichever button has the focus
    beginHold();
  } else if (event.key.toLowerCase() === "m" && !event.repeat) {
    $("marker").requestSubmit();
  }
});
addEventListener("keyup", (event) => {
  if (event.code !== "Space") return;
  if (!typing(event)) event.preventDefault();
  endHold();
});
$("hold").onpointerdown = (event) => {
  $("hold").setPointerCapture(event.pointerId);
  beginHold();
};
$("hold").oncontextmenu = (event) => event.preventDefault(); // a long press on a touch screen
$("hold").onlostpointercapture = endHold;
addEventListener("blur", endHold); // the key's release would go to another window
addEventListener("pagehide", endHold);

$("pause").onclick = () => {
  const resume = paused && !hold?.resumes;
  if (hold) hold.resumes = false;
  order({ cmd: resume ? "resume" : "pause" }).then(() => setPaused(paused));
};
$("new-speaker").onclick = () => order({ cmd: "new_speaker" });

function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    const input = form.querySelector("input");
    input.blur(); // so that Space pauses again
    action(input.value.trim());
  };
}
onSubmit($("marker"), (label) => order({ cmd: "marker", label: label || "marker" }));
onSubmit($("record"), async (name) => {
  const starting = !recording;
  const reply = await order(starting ? { cmd: "record", name: name || null } : { cmd: "stop_recording" });
  if (reply.ok) showRecording(starting ? { name: reply.name } : {});
});
