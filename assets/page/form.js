// What the visitor has asked for: a prompt, lanes and settings. It holds only their choices, as text.
// The rest comes from the preset or this machine's calibration.

import { signal } from "@preact/signals-core";
import { hasModels, loaded } from "./status.js";
import { recall, remember } from "./storage.js";
import { problemWith, tidy } from "./values.js";

/** @import { Catalogue, Example, Field } from "./catalogue.js" */
/** @typedef {{method: string, options: Record<string, string>}} Lane */
/** @typedef {{role: string, content: string}} Message */
/**
 * @typedef {object} Choices
 * @property {Lane[] | null} lanes The local lanes, or null for the default ones.
 * @property {string[] | null} servers The operator's servers that race, or null for all of them.
 * @property {Record<string, string>} flat
 */
/** @typedef {Choices & {prompt: string, history: Message[]}} Input `history` is the conversation before `prompt`. */

const EARLIER_INPUTS = 20;
/** @type {Input} */
const BLANK = { prompt: "", history: [], lanes: null, servers: null, flat: {} };
/** @type {Field} */
const INT8 = { title: "Int8 draft", type: "boolean", description: "Draft with int8 weights. The text is the same." };

export class Form {
  /** @type {import("@preact/signals-core").Signal<{input: Input, isOwn: boolean, earlier: Input[]}>} */
  #state;

  /**
   * @param {Catalogue} catalogue
   * @param {Example[]} examples
   */
  constructor(catalogue, examples) {
    this.catalogue = catalogue;
    this.examples = examples;
    /** @type {Record<string, Field>} every flat setting: the shared ones, and `pard_k` and its like */
    this.fields = { ...catalogue.shared };
    for (const [name, { options }] of Object.entries(catalogue.methods)) {
      for (const [option, field] of Object.entries(options)) this.fields[`${name}_${option}`] = field;
    }
    const kept = recall("form");
    this.#state = signal({
      input: this.#known(kept?.draft ?? { prompt: examples[0]?.prompt ?? "" }),
      isOwn: Boolean(kept?.isOwn),
      earlier: /** @type {Input[]} */ (kept?.earlier ?? []).map((input) => this.#known(input)),
    });
    this.#state.subscribe(({ input, ...rest }) => remember("form", { draft: input, ...rest }));
  }

  get input() {
    return this.#state.value.input;
  }

  /** Whether the visitor wrote the input, rather than an example. */
  get isOwn() {
    return this.#state.value.isOwn;
  }

  /** @param {Partial<Input>} changes */
  edit(changes) {
    this.#state.value = { ...this.#state.value, input: { ...this.input, ...changes }, isOwn: true };
  }

  /**
   * @param {string} name
   * @param {string} text empty for the default
   */
  set(name, text) {
    this.edit({ flat: withEntry(this.input.flat, name, text) });
  }

  /**
   * A link may set `pard_k=8` for all PARD lanes. Editing it in one lane first copies it into each of them.
   * @param {number} index
   * @param {string} option
   * @param {string} text
   */
  setOption(index, option, text) {
    const { method } = this.lanes[index];
    const inherited = this.input.flat[`${method}_${option}`] ?? "";
    const lanes = this.lanes.map((lane, at) => {
      const value = at === index ? text : (lane.options[option] ?? inherited);
      return lane.method === method ? { method, options: withEntry(lane.options, option, value) } : lane;
    });
    this.edit({ lanes, flat: withEntry(this.input.flat, `${method}_${option}`, "") });
  }

  /** What the visitor wrote before an example, a link or another race replaced it. The latest comes first. */
  get earlier() {
    return this.#state.value.earlier.filter((input) => !isSame(input, this.input));
  }

  /**
   * Replace the whole input. What the visitor wrote is kept in `earlier`.
   * @param {Partial<Input>} input
   * @param {boolean} isOwn
   */
  replace(input, isOwn) {
    const isWritten = this.isOwn && (this.input.prompt.trim() || this.input.history.length);
    const earlier = isWritten ? [this.input, ...this.earlier].slice(0, EARLIER_INPUTS) : this.#state.value.earlier;
    this.#state.value = { input: this.#known(input), isOwn, earlier };
  }

  /** @param {Example} example */
  useExample({ prompt, settings }) {
    this.replace({ ...this.read(settings).choices, prompt }, false);
  }

  /** @returns {Lane[]} */
  get lanes() {
    return this.#chosenLanes ?? this.#defaultLanes;
  }

  get #chosenLanes() {
    const { lanes } = this.input;
    if (!hasModels.value) return [];
    return lanes?.length || this.servers.length ? lanes : null;
  }

  get #defaultLanes() {
    const specs = loaded.value.pageDefaults?.lanes ?? this.catalogue.defaultLanes;
    return specs.slice(0, Math.max(this.catalogue.maxLanes - this.servers.length, 0)).map(parseLane);
  }

  get servers() {
    const { servers } = this.input;
    return servers && (servers.length || hasModels.value) ? servers : this.catalogue.servers;
  }

  get laneCount() {
    return this.lanes.length + this.servers.length;
  }

  /** @param {string} method Remove its lanes, or add one in the registry's order. */
  toggleMethod(method) {
    const others = this.lanes.filter((lane) => lane.method !== method);
    const order = Object.keys(this.catalogue.methods);
    const place = others.findLastIndex((lane) => order.indexOf(lane.method) < order.indexOf(method)) + 1;
    const lanes = others.length < this.lanes.length ? others : others.toSpliced(place, 0, { method, options: {} });
    this.edit({ lanes: JSON.stringify(lanes) === JSON.stringify(this.#defaultLanes) ? null : lanes });
  }

  /** @param {string} name */
  toggleServer(name) {
    const all = this.catalogue.servers;
    const servers = all.filter((each) => this.servers.includes(each) !== (each === name));
    this.edit({ servers: servers.length === all.length ? null : servers });
  }

  /**
   * @param {string} method
   * @returns {Record<string, Field>}
   */
  optionsOf(method) {
    const { options, hasDraft } = this.catalogue.methods[method];
    return hasDraft ? { ...options, int8: INT8 } : options;
  }

  /**
   * The visitor's choice for a lane's option ("" for none), and its default.
   * @param {Lane} lane
   * @param {string} option
   */
  valueOf({ method, options }, option) {
    if (option === "int8") {
      return { chosen: options.int8 ?? "", usual: this.input.flat.draft_int8 ?? this.usual("draft_int8") };
    }
    const name = `${method}_${option}`;
    return { chosen: options[option] ?? this.input.flat[name] ?? "", usual: this.usual(name) };
  }

  /**
   * A flat setting's default, or "" until the server has sent it.
   * @param {string} name
   */
  usual(name) {
    if (name in this.#length) return this.#length[name];
    const field = this.fields[name];
    const isPlain = name in this.catalogue.shared || field.type === "boolean";
    return String(loaded.value.defaults[name] ?? (isPlain ? field.default : null) ?? "");
  }

  /** Whether every setting is valid. An invalid one is explained at its field. */
  get isValid() {
    const options = this.lanes.flatMap((lane) =>
      Object.entries(this.optionsOf(lane.method)).map(([name, field]) => [field, this.valueOf(lane, name).chosen]),
    );
    const shared = Object.entries(this.catalogue.shared).map(([name, field]) => [field, this.input.flat[name] ?? ""]);
    return !(/** @type {[Field, string][]} */ ([...options, ...shared]).some((pair) => problemWith(...pair)));
  }

  /** The flat settings that the visitor chose. A method's options count only while it has a lane, and so a field. */
  get #flat() {
    const entries = Object.entries(this.input.flat)
      .filter(
        ([name]) => name in this.catalogue.shared || this.lanes.some((lane) => name.startsWith(`${lane.method}_`)),
      )
      .map(([name, text]) => [name, tidy(this.fields[name], text)]);
    return /** @type {Record<string, string>} */ (Object.fromEntries(entries));
  }

  /** @returns {Record<string, string>} Only the page shortens its default, so its links must say so. */
  get #length() {
    const length = loaded.value.pageDefaults?.max_new_tokens;
    return length ? { max_new_tokens: String(length) } : {};
  }

  /** How many values the visitor has changed in Settings. */
  get changeCount() {
    return [this.#flat, ...this.lanes.map((lane) => lane.options)].flatMap(Object.keys).length;
  }

  /** @returns {Record<string, string>} The input as a link's parameters. */
  get parameters() {
    const { prompt, history, lanes, servers } = this.input;
    return {
      prompt,
      ...(lanes && { lanes: this.#specs().join(";") }),
      ...(servers && { servers: servers.join(";") }),
      ...this.#length,
      ...this.#flat,
      ...(history.length > 0 && { history: JSON.stringify(history) }),
    };
  }

  /** The settings of the local lanes. */
  get settings() {
    return { ...this.#flat, lanes: this.#specs() };
  }

  /** What `Racer.watch` takes. The server fills in the page's defaults, which depend on models that may be loading. */
  get request() {
    const { prompt, history } = this.input;
    const messages = [...history, { role: "user", content: prompt }];
    const settings = this.#chosenLanes ? this.settings : this.#flat;
    return { prompt: history.length ? messages : prompt, settings, servers: this.servers, pageDefaults: true };
  }

  /**
   * Read the settings of a link, an example or a trace. `unknown` names what this server lacks.
   * @param {Record<string, unknown>} settings
   */
  read({ lanes, methods, servers, ...rest }) {
    /** @type {(value: unknown, separator: string) => string[] | null} */
    const list = (value, separator) =>
      value === undefined
        ? null
        : (Array.isArray(value) ? value : String(value).split(separator)).filter((item) => item.trim());
    const given = (list(lanes, ";") ?? list(methods, ","))?.map(parseLane) ?? null;
    const named = list(servers, ";");
    const flat = Object.fromEntries(Object.entries(rest).map(([name, value]) => [name, String(value)]));
    const known = this.#known({ lanes: given, servers: named, flat });
    const unknown = (given ?? []).flatMap(({ method, options }) => {
      if (!Object.hasOwn(this.catalogue.methods, method)) return [method];
      const lacking = Object.keys(options).filter((option) => !Object.hasOwn(this.optionsOf(method), option));
      return lacking.map((option) => `${method}:${option}`);
    });
    unknown.push(...(named ?? []).filter((name) => !this.catalogue.servers.includes(name)));
    return { choices: { lanes: known.lanes, servers: known.servers, flat: known.flat }, unknown };
  }

  #specs() {
    return this.lanes.map(({ method, options }) => {
      const fields = this.optionsOf(method);
      const pairs = Object.entries(options).map(([option, text]) => `${option}=${tidy(fields[option], text)}`);
      return pairs.length ? `${method}:${pairs.join(",")}` : method;
    });
  }

  /**
   * @param {Partial<Input>} input
   * @returns {Input} without the methods, servers and settings that this server lacks
   */
  #known(input) {
    const { prompt, history, lanes, servers, flat } = { ...BLANK, ...input };
    /** @type {(values: Record<string, string>, fields: object) => Record<string, string>} */
    const only = (values, fields) =>
      Object.fromEntries(Object.entries(values).filter(([name, text]) => text && Object.hasOwn(fields, name)));
    const known = lanes
      ?.filter(({ method }) => Object.hasOwn(this.catalogue.methods, method))
      .map(({ method, options }) => ({ method, options: only(options, this.optionsOf(method)) }));
    const named = servers && this.catalogue.servers.filter((name) => servers.includes(name));
    return { prompt, history, lanes: known ?? null, servers: named, flat: only(flat, this.fields) };
  }
}

/**
 * @param {string} spec such as "pard:k=8,confidence=0"
 * @returns {Lane}
 */
function parseLane(spec) {
  const [method, pairs = ""] = spec.toLowerCase().split(/:(.*)/s);
  const options = pairs
    .split(",")
    .filter((pair) => pair.trim())
    .map((pair) => pair.split("=").map((part) => part.trim()))
    .map(([option, text]) => (text ? [option.replaceAll("-", "_"), text] : [`${option} (no value)`, ""]));
  return { method: method.trim(), options: Object.fromEntries(options) };
}

/**
 * @param {Record<string, string>} values
 * @param {string} name
 * @param {string} text empty to drop the entry
 */
function withEntry(values, name, text) {
  return Object.fromEntries(Object.entries({ ...values, [name]: text }).filter(([, value]) => value.trim()));
}

/** @param {Input} input */
const fingerprint = ({ prompt, history, lanes, servers, flat }) =>
  JSON.stringify([prompt, history, lanes, servers, Object.entries(flat).sort()]);

/** @type {(one: Input, other: Input) => boolean} */
const isSame = (one, other) => fingerprint(one) === fingerprint(other);
