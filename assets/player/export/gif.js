// Writes an animated GIF (GIF89a). Each frame holds only the pixels that changed, with a palette of its own.

const CLEAR_PIXEL = 255; // the palette's transparent entry
const [RESET, STOP, MOST_CODES] = [256, 257, 4096];

/** @param {number} value */
const word = (value) => [value & 255, value >> 8];
/** @param {string} text */
const ascii = (text) => [...text].map((letter) => letter.charCodeAt(0));
/** @param {number} pixel As little-endian RGBA. */
const channels = (pixel) => [pixel & 255, (pixel >> 8) & 255, (pixel >> 16) & 255];
/** @param {number} pixel Its five highest bits of each channel. */
const bucketOf = (pixel) => ((pixel >> 3) & 31) | ((pixel >> 6) & 992) | ((pixel >> 9) & 31744);

/**
 * The commonest colours as they are, so that flat areas stay exact, and then the commonest of those that are unlike.
 * @param {Map<number, number>} counts
 */
function choosePalette(counts) {
  const common = [...counts.keys()].sort((a, b) => (counts.get(b) ?? 0) - (counts.get(a) ?? 0));
  const chosen = common.slice(0, 32);
  const covered = new Set();
  for (const pixel of common.slice(chosen.length)) {
    const cell = pixel & 0xf0f0f0;
    if (chosen.length < CLEAR_PIXEL && !covered.has(cell)) chosen.push(pixel);
    covered.add(cell);
  }
  return chosen;
}

/** @type {(palette: number[]) => (pixel: number) => number} */
function nearestIn(palette) {
  const colours = palette.map(channels);
  const exact = new Map(palette.map((pixel, index) => [pixel, index]));
  const near = new Int16Array(2 ** 15).fill(-1);
  /** @param {number} pixel */
  function search(pixel) {
    const [r, g, b] = channels(pixel);
    const distances = colours.map(([red, green, blue]) => (r - red) ** 2 + (g - green) ** 2 + (b - blue) ** 2);
    return (near[bucketOf(pixel)] = distances.indexOf(Math.min(...distances)));
  }
  return (pixel) => exact.get(pixel) ?? (near[bucketOf(pixel)] < 0 ? search(pixel) : near[bucketOf(pixel)]);
}

/**
 * The format's LZW: codes that grow from 9 bits to 12, packed from the lowest bit.
 * @param {Uint8Array} indices
 */
function compress(indices) {
  /** @type {number[]} */
  const bytes = [];
  const codes = new Uint16Array(MOST_CODES << 8); // by prefix and next index; 0 for none
  let [next, width, pending, bits] = [STOP + 1, 9, 0, 0];
  /** @param {number} code */
  function emit(code) {
    pending |= code << bits;
    for (bits += width; bits >= 8; bits -= 8, pending >>= 8) bytes.push(pending & 255);
    if (next >= 1 << width && width < 12) width++;
  }

  emit(RESET);
  let prefix = indices[0];
  for (let at = 1; at < indices.length; at++) {
    const key = (prefix << 8) | indices[at];
    if (codes[key]) {
      prefix = codes[key];
      continue;
    }
    emit(prefix);
    prefix = indices[at];
    if (next < MOST_CODES) codes[key] = next++;
    else {
      emit(RESET);
      codes.fill(0);
      [next, width] = [STOP + 1, 9];
    }
  }
  emit(prefix);
  emit(STOP);
  if (bits) bytes.push(pending);
  return bytes;
}

/** @param {number[]} bytes In blocks of up to 255, each after its length. */
function inBlocks(bytes) {
  const blocks = [];
  for (let at = 0; at < bytes.length; at += 255)
    blocks.push(Math.min(255, bytes.length - at), ...bytes.slice(at, at + 255));
  return Uint8Array.from([...blocks, 0]);
}

export class GifWriter {
  /** @type {BlobPart[]} */
  #parts;
  /** @type {Int32Array} */
  #shown;
  #size;

  /**
   * @param {number} width
   * @param {number} height
   */
  constructor(width, height) {
    this.#size = [...word(width), ...word(height)];
    this.#shown = new Int32Array(width * height);
    const loopForEver = [0x21, 0xff, 11, ...ascii("NETSCAPE2.0"), 3, 1, 0, 0, 0];
    this.#parts = [Uint8Array.from([...ascii("GIF89a"), ...this.#size, 0x70, 0, 0, ...loopForEver])];
  }

  /**
   * @param {Uint8ClampedArray} rgba Opaque pixels.
   * @param {number} seconds
   */
  add(rgba, seconds) {
    const [pixels, shown] = [new Int32Array(rgba.buffer), this.#shown];
    /** @type {Map<number, number>} */
    const counts = new Map();
    for (let at = 0; at < pixels.length; at++) {
      if (pixels[at] !== shown[at]) counts.set(pixels[at], (counts.get(pixels[at]) ?? 0) + 1);
    }
    const palette = choosePalette(counts);
    const [nearest, indices] = [nearestIn(palette), new Uint8Array(pixels.length).fill(CLEAR_PIXEL)];
    for (let at = 0; at < pixels.length; at++) if (pixels[at] !== shown[at]) indices[at] = nearest(pixels[at]);
    this.#shown = pixels;

    const table = new Uint8Array(3 * 256);
    table.set(palette.flatMap(channels));
    const overTheLast = [0x21, 0xf9, 4, 0b101, ...word(Math.round(100 * seconds)), CLEAR_PIXEL, 0];
    const withOwnPalette = [0x2c, 0, 0, 0, 0, ...this.#size, 0x87];
    this.#parts.push(Uint8Array.from([...overTheLast, ...withOwnPalette, ...table, 8]), inBlocks(compress(indices)));
  }

  finish() {
    return new Blob([...this.#parts, Uint8Array.of(0x3b)], { type: "image/gif" });
  }
}
