// The monitor's two kinds of plot. Silence is a gap in both: it is never drawn as neutral.

export const SPAN_S = 60;
const TRAIL_S = 8;
const GAP_S = 0.2; // readings further apart than this are not joined
const TICKS = [-1, -0.5, 0, 0.5, 1];

/** Clears a canvas at the screen's resolution. Lengths are then in CSS pixels. */
function prepare(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const em = parseFloat(style.fontSize) * 0.76;
  const colour = (name) => style.getPropertyValue(`--${name}`);
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: `${em}px ${style.fontFamily}`, textBaseline: "middle", lineJoin: "round" });

  /** Strokes or fills whatever `outline` adds to the path. */
  function paint(how, name, outline, { alpha = 1, lineWidth = 1, dash = [] } = {}) {
    Object.assign(pen, { [`${how}Style`]: colour(name), globalAlpha: alpha, lineWidth });
    pen.setLineDash(dash);
    pen.beginPath();
    outline();
    pen[how]();
  }
  const line = (name, x0, y0, x1, y1, look) =>
    paint("stroke", name, () => (pen.moveTo(x0, y0), pen.lineTo(x1, y1)), look);
  const circle = (how, name, x, y, radius, look) =>
    paint(how, name, () => pen.arc(x, y, Math.max(radius, 0), 0, 2 * Math.PI), look);
  function text(words, x, y, textAlign = "center", name = "muted") {
    Object.assign(pen, { fillStyle: colour(name), globalAlpha: 1, textAlign });
    pen.fillText(words, x, y);
  }
  return { pen, width, height, em, paint, line, circle, text };
}

const joined = (a, b) => a.speaker === b.speaker && b.t_mono - a.t_mono < GAP_S;
const placed = (reading) => reading.arousal !== null && reading.valence !== null;

/** The circumplex: the latest value, its trail, and the speaker's mean. */
export function drawPlane(canvas, readings, summary) {
  const { pen, width, height, em, paint, line, circle, text } = prepare(canvas);
  const radius = Math.min(width, height) / 2 - 1.6 * em;
  const x = (valence) => width / 2 + valence * radius;
  const y = (arousal) => height / 2 - arousal * radius;

  const square = () => pen.roundRect(x(-1), y(1), 2 * radius, 2 * radius, em / 2);
  paint("fill", "page", square);
  circle("fill", "card", x(0), y(0), radius, { alpha: 0.6 });
  circle("stroke", "line", x(0), y(0), radius);
  circle("stroke", "line", x(0), y(0), radius / 2, { dash: [3, 4] });
  line("valence", x(-1), y(0), x(1), y(0), { alpha: 0.4 });
  line("arousal", x(0), y(-1), x(0), y(1), { alpha: 0.4 });
  text("high arousal", x(0), y(1) - 0.9 * em, "center", "arousal");
  text("low arousal", x(0), y(-1) + 0.9 * em, "center", "arousal");
  for (const [side, words] of [[-1, "negative valence"], [1, "positive valence"]]) {
    pen.save();
    pen.translate(x(side) + side * 0.9 * em, y(0));
    pen.rotate((side * Math.PI) / 2);
    text(words, 0, 0, "center", "valence");
    pen.restore();
  }

  if (summary?.arousal && summary.valence) {
    circle("stroke", "muted", x(summary.valence.mean), y(summary.arousal.mean), em / 2, { lineWidth: 1.5 });
    circle("stroke", "muted", em / 2, height - em / 2, em / 3, { lineWidth: 1.5 });
    text("mean", 1.3 * em, height - em / 2, "left");
  }

  const latest = readings.at(-1);
  const trail = readings.filter(
    (each) => latest.t_mono - each.t_mono < TRAIL_S && each.speaker === latest.speaker && placed(each),
  );
  trail.forEach((to, index) => {
    const from = trail[index - 1];
    if (!from || !joined(from, to)) return;
    const youth = 1 - (latest.t_mono - to.t_mono) / TRAIL_S;
    const look = { alpha: 0.85 * youth, lineWidth: (em / 4) * (0.3 + youth) };
    line("accent", x(from.valence), y(from.arousal), x(to.valence), y(to.arousal), look);
  });
  if (latest && placed(latest)) {
    const at = [x(latest.valence), y(latest.arousal)];
    circle("fill", "accent", ...at, 1.3 * em, { alpha: 0.18 });
    circle("fill", "accent", ...at, 0.6 * em, { alpha: latest.held ? 0.5 : 1 });
  }
}

/** One dimension over the last minute, with pauses shaded, triggers as a bar and `marks` as lines. */
export function drawTrace(canvas, dimension, readings, marks, { labelled }) {
  const { pen, width, height, em, paint, line, text } = prepare(canvas);
  const [left, right, top, bottom] = [3 * em, width - 1, (labelled ? 1.5 : 0.6) * em, height - 1.5 * em];
  const now = readings.at(-1)?.t_mono ?? 0;
  const x = (t) => right - ((now - t) / SPAN_S) * (right - left);
  const y = (value) => top + ((1 - value) / 2) * (bottom - top);

  for (const tick of TICKS) {
    line(tick ? "line" : "muted", left, y(tick), right, y(tick), { alpha: 0.6 });
    if (Number.isInteger(tick) || height > 10 * em) text(signed(tick, 1), left - em / 2, y(tick), "right");
  }
  for (let ago = 0; ago < SPAN_S; ago += width > 30 * em ? 10 : 20) {
    text(ago ? `−${ago} s` : "now", x(now - ago), height - em / 2, ago ? "center" : "right");
  }
  pen.beginPath();
  pen.rect(left, 0, width, height);
  pen.clip();

  for (const run of runs(readings, (each) => each.state)) {
    const shade = { paused: "warn", no_input: "bad" }[run[0].state];
    const [from, to] = [x(run[0].t_mono), x(run.at(-1).t_mono)];
    if (!shade) continue;
    paint("fill", shade, () => pen.rect(from, top, to - from, bottom - top), { alpha: 0.12 });
    if (to - from > 5 * em) text(run[0].state.replace("_", " "), (from + to) / 2, y(-0.75), "center", shade);
  }
  for (const run of runs(readings, (each) => each[dimension] === null)) {
    if (run[0][dimension] === null) continue;
    const curve = () => run.forEach((each) => pen.lineTo(x(each.t_mono), y(each[dimension])));
    const area = () => (pen.moveTo(x(run[0].t_mono), y(0)), curve(), pen.lineTo(x(run.at(-1).t_mono), y(0)));
    paint("fill", dimension, area, { alpha: 0.13 });
    paint("stroke", dimension, curve, { lineWidth: em / 6 });
  }

  for (const run of runs(readings, (each) => each.triggers.length > 0)) {
    if (!run[0].triggers.length) continue;
    line("accent", x(run[0].t_mono), bottom, x(run.at(-1).t_mono), bottom, { lineWidth: em / 3, alpha: 0.7 });
  }

  // From the newest, so that where labels would overlap it is the older one that gives way.
  let free = right;
  for (const mark of marks.toSorted((a, b) => b.t_mono - a.t_mono)) {
    const at = x(mark.t_mono);
    line("accent", at, labelled ? 0 : top, at, bottom, { dash: [3, 3] });
    const words = mark.words.length > 24 ? `${mark.words.slice(0, 23)}…` : mark.words;
    const begins = at - em / 3 - pen.measureText(words).width;
    if (!labelled || at > free || begins < left) continue;
    text(words, begins, 0.65 * em, "left", "accent");
    free = begins - em / 3;
  }
}

/** Splits readings wherever there is a gap or `key` changes. */
function runs(readings, key) {
  const found = [];
  readings.forEach((reading, index) => {
    const previous = readings[index - 1];
    if (previous && joined(previous, reading) && key(previous) === key(reading)) found.at(-1).push(reading);
    else found.push([reading]);
  });
  return found;
}

export const signed = (value, digits = 2) =>
  value.toFixed(digits).replace(/^-?(0\.0+)$/, "$1").replace("-", "−").replace(/^(?=.*[1-9])(?=\d)/, "+");
