import { Liquid, LiquidError, type Template } from 'liquidjs';
import { LIMITS } from '../../api/limits.ts';
import { httpUrl } from '../../api/values.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Problem } from '../../lib/input/problems.ts';
import { type Plan, PlanError, redact } from './plan.ts';

const liquid = new Liquid({
  strictVariables: true,
  strictFilters: true,
  // `{% if vars.x %}` and `| default` are how a template asks whether a value is set.
  lenientIf: true,
  ownPropertyOnly: true,
  templates: {},
  parseLimit: LIMITS.specBytes,
  renderLimit: LIMITS.templateMs,
  memoryLimit: 8 * LIMITS.renderedBytes,
});
// Templates read no files.
for (const tag of ['include', 'render', 'layout']) delete liquid.tags[tag];

/** The top-level variables of a machine's templates and of the manifests. */
const VARIABLES = ['site', 'machine', 'machines', 'network', 'vars', 'secrets', 'k3s', 'urls'];

export const HOW_TO_KEEP_TEXT = 'to serve text as it is, put it between {% raw %} and {% endraw %}';

/** The variables that a template reads and pxelet never sets. In a condition they are false, and no error. */
export function foreignVariables(source: string): string[] {
  try {
    return liquid
      .globalVariablesSync(source)
      .filter((name) => !VARIABLES.includes(name) && name !== 'forloop');
  } catch {
    // Rendering reports it, with its line.
    return [];
  }
}

const parsed = new WeakMap<Plan, Map<string, Template[]>>();

function parse(plan: Plan, source: string): Template[] {
  const templates = parsed.get(plan) ?? new Map<string, Template[]>();
  const template = templates.get(source) ?? liquid.parse(source);
  parsed.set(plan, templates.set(source, template));
  return template;
}

/** Renders one machine's template that stands at `path`. */
export type Render = (path: Problem['path'], source: string) => string;

/** Renders the template that stands at `path` in the plan's PXE. */
export function renderTemplate(plan: Plan, path: Problem['path'], source: string, scope: object): string {
  if (!source.includes('{')) return source;
  try {
    // A copy, because tags such as `increment` write to the scope.
    const text = liquid.renderSync(parse(plan, source), { ...scope }) as string;
    if (text.length > LIMITS.renderedBytes) throw new Error('memory alloc limit exceeded');
    return text;
  } catch (error) {
    const line = error instanceof LiquidError ? error.token.getPosition()[0] : undefined;
    throw new PlanError({ path, line, message: redact(causeOf(error), plan.secrets) });
  }
}

/** Starts the clock for templates that render in one go. The result throws once they have taken too long. */
export function groupDeadline(): (path: Problem['path']) => void {
  const deadline = performance.now() + LIMITS.templateGroupMs;
  return (path) => {
    if (performance.now() < deadline) return;
    const message = `with the templates before it, takes longer than the limit of ${LIMITS.templateGroupMs / 1000} s to render`;
    throw new PlanError({ path, message });
  };
}

function causeOf(error: unknown): string {
  const message = messageOf(error).replace(/, line:\d+, col:\d+$/, '');
  if (message.includes('render limit'))
    return `takes longer than the limit of ${LIMITS.templateMs} ms to render`;
  if (/memory alloc limit|Invalid string length/.test(message)) {
    return `renders to more than the limit of ${LIMITS.renderedBytes} bytes`;
  }
  const variable = /^undefined variable: (\w+)/.exec(message)?.[1];
  return variable && VARIABLES.includes(variable) ? message : `${message}; ${HOW_TO_KEEP_TEXT}`;
}

/** `spec.k3s.server`, with these vars. */
export function renderK3sServer(plan: Plan, vars: object): string | undefined {
  if (!plan.spec.k3s) return undefined;
  const path = ['spec', 'k3s', 'server'];
  const url = renderTemplate(plan, path, plan.spec.k3s.server, { vars });
  if (httpUrl.safeParse(url).success) return url;
  throw new PlanError({
    path,
    message: `renders to ${JSON.stringify(url)}, which is not an http:// or https:// URL`,
  });
}
