// What app/tabs/race.py and app/tabs/examples.py send to the page, and what Gradio gives a widget.

/** A setting's JSON Schema. */
export interface Field {
  title: string;
  description?: string;
  type?: string;
  default?: unknown;
  enum?: (string | number)[];
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: number;
  exclusiveMaximum?: number;
}

export interface Method {
  label: string;
  about: string;
  colour: number | null;
  hasDraft: boolean;
  /** Few presets have a draft head, so such a method is hidden until the server says that it can race. */
  needsHead: boolean;
  options: Record<string, Field>;
}

export interface Catalogue {
  methods: Record<string, Method>;
  shared: Record<string, Field>;
  /** The page's lanes until the models have loaded. */
  defaultLanes: string[];
  /** The names of the operator's servers. */
  servers: string[];
  /** Whether a race uses a visitor's GPU quota. */
  hasQuota: boolean;
  /** On a Space, the address of its page on the Hub. */
  hubPage: string | null;
  maxLanes: number;
  maxPromptCharacters: number;
}

export interface Example {
  name: string;
  title: string;
  prompt: string;
  /** Those of its recording. */
  settings: Record<string, unknown>;
  url: string;
}

export interface Widget<Props> {
  element: HTMLElement;
  props: Props;
  server: any;
  trigger(event: string): void;
  watch(prop: string, listener: () => void): void;
}
