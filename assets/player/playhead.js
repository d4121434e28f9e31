// The one clock that every view follows. It replays at a chosen speed, or chases a live race.

export const SPEEDS = [4, 2, 1, 1 / 2, 1 / 4, 1 / 10, 1 / 25, 1 / 50, 1 / 100, 1 / 500];

const READABLE_ROUND = 0.55; // seconds on screen
const LIVE_LAG = 0.35; // seconds in which the view catches up with a live race
const LONGEST_STEP = 0.5; // seconds: a replay waits while its tab is hidden

/** Real time, or the mildest slow motion in which a round of this length can be followed. */
export const readableSpeed = (round) =>
  SPEEDS.find((speed) => speed <= 1 && round / speed >= READABLE_ROUND) ?? SPEEDS.at(-1);

export class Playhead {
  time = 0;
  end = 0;
  speed = 1;
  playing = false;
  live = false; // chasing `end`, whatever the speed
  growing = false; // `end` may still move
  #chase = 0;
  #frame = null;
  #last = 0;

  constructor(draw) {
    this.draw = draw;
  }

  reset({ end, speed, live }) {
    Object.assign(this, { time: 0, end, speed, live, growing: live, playing: false });
  }

  /** A live race has got this far. */
  extend(end, growing) {
    Object.assign(this, { end: Math.max(end, this.end), growing });
    this.#chase = (this.end - this.time) / LIVE_LAG;
    this.live &&= growing || this.playing;
    this.wake();
  }

  play() {
    if (!this.growing && this.time >= this.end) this.time = 0;
    this.playing = true;
    this.#chase = (this.end - this.time) / LIVE_LAG;
    this.wake();
  }

  pause() {
    this.seek(this.time);
  }

  seek(time) {
    this.time = Math.min(this.end, Math.max(0, time || 0));
    this.playing = false;
    this.live = this.growing;
    this.draw();
  }

  /** Draw on the next frame. Any number of calls before it cost one drawing. */
  wake() {
    if (this.#frame !== null) return;
    this.#last = performance.now();
    this.#frame = requestAnimationFrame(() => this.#tick());
  }

  #tick() {
    const elapsed = (performance.now() - this.#last) / 1000;
    this.#frame = null;
    if (this.playing) {
      const step = this.live ? elapsed * this.#chase : Math.min(elapsed, LONGEST_STEP) * this.speed;
      this.time = Math.min(this.end, this.time + step);
      if (this.time < this.end) this.wake();
      else if (!this.growing) this.playing = this.live = false;
    }
    this.draw();
  }
}
