/** Finds what was written for another tool, and would mean something else here. */
import { isKnownK3sKey, k3sConfigProblems } from '../../../api/k3s-config.ts';
import { LIMITS } from '../../../api/limits.ts';
import { rawMachines, type RawSpec } from '../../../api/spec.ts';
import { TEMPLATE } from '../../../api/values.ts';
import type { Problem } from '../../../lib/input/problems.ts';
import { isRecord } from '../../../lib/json.ts';
import { doubtAboutMac } from '../../../lib/mac.ts';
import type { Paced } from '../../../lib/wait.ts';
import { hasPlaceholderSecret } from './facts.ts';
import { INITRD_ARGUMENT } from './kernel-args.ts';
import { rendererOf, type Subject } from './machine.ts';
import { type Plan, PlanError } from '../../../api/plan.ts';
import { foreignVariables, HOW_TO_KEEP_TEXT } from './template.ts';
import { asUserData, contentProblem, headerProblem } from './user-data.ts';

interface Text {
  path: Problem['path'];
  text: string;
}

/** The line by which cloud-init knows a template of its own. */
const JINJA = /## *template: *jinja/i;

function textsIn(value: unknown, ...path: Problem['path']): Text[] {
  if (typeof value === 'string') return [{ path: ['spec', ...path], text: value }];
  if (Array.isArray(value)) return value.flatMap((item, index) => textsIn(item, ...path, index));
  return Object.entries(isRecord(value) ? value : {}).flatMap(([key, item]) => textsIn(item, ...path, key));
}

const templatesOf = (spec: RawSpec): Text[] =>
  ['boot', 'files', 'image', 'manifests'].flatMap((key) => textsIn(spec[key], key));

function unsetVariables({ path, text }: Text): Problem[] {
  const names = text.includes('{') ? foreignVariables(text) : [];
  const message = `reads ${names.join(', ')}, which pxelet does not set; ${HOW_TO_KEEP_TEXT}`;
  return names.length > 0 ? [{ path, message }] : [];
}

/** Liquid reads Jinja's conditions as its own, finds them false, and would drop what they enclose. */
export function refuseJinja(spec: RawSpec): void {
  const [problem] = templatesOf(spec)
    .filter(({ text }) => JINJA.test(text))
    .flatMap(unsetVariables);
  if (problem) throw new PlanError(problem);
}

/**
 * The result throws if k3s or cloud-init could not read what a machine's templates render to. It runs only when a
 * plan is made, so that a plan which an earlier release accepted stays in use.
 */
export function renderedTextCheck(plan: Plan): (subject: Subject) => Paced<void> {
  const { k3s, image, machines } = plan.spec;
  // A text cannot be judged by the placeholders that stand in for a box's hardware, or for a Secret.
  const unknown = hasPlaceholderSecret(plan) ? /\b(hardware|secrets)\b/ : /\bhardware\b/;
  const isKnown = (source: string): boolean =>
    !source.match(/\{[{%][^}]*/g)?.some((tag) => unknown.test(tag));
  let parsed = { last: '', bytes: 0 };

  return function* (subject) {
    const { machine } = subject;
    const render = rendererOf(subject);
    function refuse(path: Problem['path'], cause: string | undefined): void {
      if (!cause) return;
      throw new PlanError({ path, message: `${cause} (for machine ${machine.name})` });
    }

    for (const [config = {}, ...at] of [
      [k3s?.config, 'k3s', 'config'],
      [machine.k3s, 'machines', machines.indexOf(machine), 'k3s'],
    ] as const)
      for (const [key, value] of Object.entries(config))
        for (const { path, text } of textsIn(value, ...at, key))
          if (TEMPLATE.test(text) && isKnown(text))
            refuse(path, k3sConfigProblems({ [key]: render(path, text) })[0]?.message);

    if (image?.cloudInit === undefined) return;
    const path = ['spec', 'image', 'cloudInit'];
    const userData = asUserData(render(path, image.cloudInit));
    const isWhole = isKnown(image.cloudInit);
    if (isWhole || !asUserData(image.cloudInit).startsWith('{')) refuse(path, headerProblem(userData));
    if (!isWhole || userData === parsed.last || parsed.bytes > LIMITS.checkedUserDataBytes) return;
    parsed = { last: userData, bytes: parsed.bytes + userData.length };
    refuse(path, yield* contentProblem(userData, image.cloudInit.includes('secrets')));
  };
}

function unknownK3sKeys(config: unknown, ...path: Problem['path']): Problem[] {
  const message =
    'is not a k3s option that pxelet knows: check its spelling, since a k3s agent exits on an unknown option';
  return Object.keys(isRecord(config) ? config : {})
    .filter((key) => !isKnownK3sKey(key))
    .map((key) => ({ path: ['spec', ...path, key], message }));
}

/** What is taken, but perhaps not as its author meant it. `spec` is as it was typed. */
export function warningsOn(spec: RawSpec): Problem[] {
  const { args, initrds } = isRecord(spec.boot) ? spec.boot : {};
  const hasInitrds = Array.isArray(initrds) && initrds.length > 0;
  const where = (texts: Text[], doubt: (text: string) => string | false | undefined): Problem[] =>
    texts.flatMap(({ path, text }) => {
      const message = doubt(text);
      return message ? { path, message } : [];
    });
  const kernelArgs = textsIn(args, 'boot', 'args');
  return [
    ...where(
      kernelArgs,
      (text) =>
        hasInitrds &&
        text.split(' ').some((word) => INITRD_ARGUMENT.test(word)) &&
        'initrd= is left out, since pxelet names the files of boot.initrds itself',
    ),
    ...where(
      kernelArgs,
      (text) => text.includes('\\;') && 'the "\\" before ";" reaches the kernel: only a grub.cfg needs it',
    ),
    ...where(
      rawMachines(spec).flatMap(({ macs }, index) => textsIn(macs, 'machines', index, 'macs')),
      doubtAboutMac,
    ),
    ...templatesOf(spec).flatMap(unsetVariables),
    ...unknownK3sKeys(isRecord(spec.k3s) && spec.k3s.config, 'k3s', 'config'),
    ...rawMachines(spec).flatMap(({ k3s }, index) => unknownK3sKeys(k3s, 'machines', index, 'k3s')),
  ];
}
