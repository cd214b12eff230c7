// Affect Streamer for jsPsych and other pages. Copy this file into your experiment.
// The daemon needs --web, and the page's origin in web.origins: see docs/monitor.md.

class AffectStreamer {
  static HISTORY_S = 600;
  #socket;
  #readings = [];
  #replies = new Map();
  #lastId = 0;
  #offset = -Infinity; // the device's clock minus the page's, as the quickest reading tells it

  /** Resolves once connected. `onEvent` gets markers, triggers and the other events. */
  static connect(url = "ws://127.0.0.1:5601/ws", onEvent = () => {}) {
    return new Promise((resolve, reject) => {
      const socket = new WebSocket(url);
      socket.onopen = () => resolve(new AffectStreamer(socket, onEvent));
      socket.onerror = () =>
        reject(new Error(`Cannot reach ${url}. Is --web on, and ${location.origin} in web.origins?`));
    });
  }

  constructor(socket, onEvent) {
    this.#socket = socket;
    socket.onclose = () => this.#replies.forEach((settle) => settle({ error: "The daemon has stopped." }));
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      if (message.topic === "affect") this.#keep(message);
      else if (message.topic === "event") onEvent(message);
      else this.#replies.get(message.id)?.(message);
    };
  }

  /** The newest reading, or null if it came over `maxAgeS` late. */
  latest(maxAgeS = 0.5) {
    const reading = this.#readings.at(-1);
    return reading && performance.now() / 1000 + this.#offset - reading.t_mono < maxAgeS ? reading : null;
  }

  /** Sends any control command, such as command("record", {name: "p01"}). Rejects if it fails. */
  command(cmd, fields = {}) {
    return new Promise((resolve, reject) => {
      if (this.#socket.readyState !== WebSocket.OPEN) throw new Error("The daemon has stopped.");
      const id = ++this.#lastId;
      this.#replies.set(id, (reply) => {
        this.#replies.delete(id);
        reply.ok ? resolve(reply) : reject(new Error(reply.error));
      });
      this.#socket.send(JSON.stringify({ cmd, id, ...fields }));
    });
  }

  /** Resolves to the marker's time on the device, which `summary` takes. */
  async marker(label) {
    return (await this.command("marker", { label })).t_mono;
  }

  /** Mean arousal and valence from `onset` until now, or null where there was no speech. */
  async summary(onset) {
    const [start, { t_mono: end }] = await Promise.all([onset, this.command("time")]);
    for (let tries = 0; tries < 50 && !(this.#readings.at(-1)?.t_mono >= end); tries++) {
      await new Promise((resume) => setTimeout(resume, 20)); // the last sound is still on its way
    }
    const speech = this.#readings.filter(
      (each) => each.t_mono >= start && each.t_mono < end && each.state === "speech" && !each.held,
    );
    const mean = (dimension) => {
      const values = speech.map((each) => each[dimension]).filter((value) => value !== null);
      return values.length ? values.reduce((sum, value) => sum + value) / values.length : null;
    };
    return { arousal: mean("arousal"), valence: mean("valence"), speech_s: speech.length / 25 };
  }

  #keep(reading) {
    // It sinks a little with each reading, so that it can follow a clock that drifts.
    this.#offset = Math.max(this.#offset - 2e-5, reading.t_mono - performance.now() / 1000);
    this.#readings.push(reading);
    while (reading.t_mono - this.#readings[0].t_mono > AffectStreamer.HISTORY_S) this.#readings.shift();
  }
}
