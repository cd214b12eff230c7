// Who is enrolled, what each has said so far, and the enrolment of one more.

import { wordsFor } from "./events.js";
import { $, DIMENSIONS, agreed, duration, show, showIfAny, signed } from "./show.js";

const COLOURS = 8; // --person-0 and on, in monitor.css

export class People {
  #order;
  #status = null;
  #summary = null;
  #cards = new Map();

  constructor(order) {
    this.#order = (request) => order(request, $("enrol-note"));
    $("enrol").onsubmit = async (event) => {
      event.preventDefault();
      const { person, ignore, keep } = $("enrol").elements;
      const name = person.value.trim();
      const { ok } = await this.#order({ cmd: "enrol", name, ignore: ignore.checked, keep: keep.checked });
      if (ok) $("enrol").reset();
    };
    $("finish-enrolment").onclick = () => this.#order({ cmd: "finish_enrolment" });
    $("cancel-enrolment").onclick = () => this.#order({ cmd: "cancel_enrolment" });
  }

  get enrolled() {
    return this.#status?.enrolled ?? [];
  }

  /** Everyone with a card: their summary, their `pen` in the plots and, if enrolled, their `status`. */
  get all() {
    return (this.#summary?.people ?? []).map((person) => ({
      ...person,
      pen: `person-${person.colour % COLOURS}`,
      status: this.enrolled.find(({ name }) => name === person.name),
    }));
  }

  get scored() {
    return this.all.filter(({ status }) => !status?.ignored);
  }

  /** Whose means the plane shows. */
  get means() {
    return this.scored.length ? this.scored : [{ ...this.#summary, pen: "muted" }];
  }

  /** Whose speech counts, and what the user may have to do about it. */
  rule({ microphones, only_enrolled }) {
    const { enrolling, named } = this.#status ?? {};
    const names = this.enrolled.map(({ name }) => name);
    const others = "Hold Space while anyone else speaks.";
    if (microphones) return ["Each person is heard through their own microphone.", "Hold Space to pause them all."];
    if (enrolling || named) return [`All speech now counts as that of ${enrolling?.name ?? named}.`, others];
    if (!names.length) {
      return ["Every voice in the room is scored.", "Hold Space while you speak yourself, or enrol each of you."];
    }
    if (only_enrolled) return ["Voices that sound unlike everyone enrolled are left out.", "To be sure, hold Space."];
    if (this.enrolled.every(({ ignored }) => ignored)) {
      return [`Every voice is scored but that of ${names.join(" or ")}.`, "Enrol the others to tell them apart better."];
    }
    if (names.length === 1) {
      return [`Every voice counts as that of ${names[0]}.`, "Hold Space while you speak yourself, or enrol too."];
    }
    return ["Each voice goes to the enrolled person it sounds most like.", others];
  }

  onStatus(status) {
    this.#status = status;
    const enrolling = status?.enrolling;
    $("enrol").hidden = Boolean(enrolling);
    $("enrolling").hidden = !enrolling;
    if (enrolling) {
      const { name, speech_s, needed_s } = enrolling;
      show($("enrolling-words"), `Let only ${name} speak, in their ordinary voice.`);
      show($("enrolling-time"), `${Math.floor(speech_s)} of ${Math.round(needed_s)} s of speech`);
      $("enrolling-progress").value = speech_s / needed_s;
    }
    this.#render();
  }

  onOffline() {
    this.onStatus({ ...this.#status, enrolling: null });
  }

  onSummary(summary) {
    this.#summary = summary;
    this.#render();
  }

  onEvent({ kind, details }) {
    if (kind === "enrolled") showIfAny($("enrol-note"), details.warning);
    if (kind === "enrolment_failed") showIfAny($("enrol-note"), wordsFor(kind, details));
  }

  /** Lights the card of whoever speaks. */
  onReading({ person }) {
    for (const [name, card] of this.#cards) card.classList.toggle("speaking", name === person);
  }

  #render() {
    const summary = this.#summary;
    if (!summary) return;
    const people = this.all;
    $("anyone").hidden = this.scored.length > 0;
    show($("speaker"), summary.speaker);
    show($("speech-time"), `${duration(summary.speech_s)} of ${duration(summary.elapsed_s)}`);
    for (const name of DIMENSIONS) {
      const { mean, sd } = summary[name] ?? {};
      show($(`${name}-summary`), summary[name] ? `${signed(mean)}, SD ${sd?.toFixed(2) ?? "–"}` : "–");
    }

    for (const [name, card] of this.#cards) {
      if (people.some((person) => person.name === name)) continue;
      card.remove();
      this.#cards.delete(name);
    }
    for (const person of people) this.#fill(this.#cards.get(person.name) ?? this.#newCard(person.name), person);
  }

  #newCard(name) {
    const card = $("person").content.firstElementChild.cloneNode(true);
    card.ariaLabel = card.querySelector("h3").textContent = name;
    $("enrolment").before(card);
    this.#cards.set(name, card);
    return card;
  }

  #fill(card, person) {
    const { name, status } = person;
    const part = (role) => card.querySelector(`.${role}`);
    card.style.setProperty("--person", `var(--${status?.ignored ? "muted" : person.pen})`);
    const spoke = status?.ignored ? "ignored" : `spoke ${duration(person.speech_s)}`;
    show(part("spoke"), status?.kept ? `${spoke} · voice kept` : spoke);
    part("figures").hidden = Boolean(status?.ignored);
    part("unheard").hidden = !status?.ignored;
    for (const dimension of DIMENSIONS) {
      const { mean, sd, change } = person[dimension] ?? {};
      const figures = [signed(status?.[dimension]), signed(mean), sd?.toFixed(2) ?? "–", signed(change)];
      part(`of-${dimension}`).querySelectorAll("td").forEach((cell, index) => show(cell, figures[index]));
    }

    part("actions").hidden = !status;
    if (!status) return;
    show(part("again"), status.ignored ? "Enrol again" : "New baseline");
    part("again").disabled = Boolean(this.#status.enrolling);
    part("again").onclick = () => this.#order({ cmd: "enrol", name, ignore: status.ignored, keep: status.kept });
    show(part("ignore"), status.ignored ? "Score" : "Ignore");
    part("ignore").onclick = () => this.#order({ cmd: status.ignored ? "heed" : "ignore", name });
    part("forget").onclick = async () => {
      const question = `Forget the voice and baseline of ${name}? Recordings and learned models stay.`;
      if (await agreed(question, "Forget")) this.#order({ cmd: "forget", name });
    };
  }
}
