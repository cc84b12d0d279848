/** The annotation in which a rollout notes, on each site's PXE at the hub, what it gave the site and what that replaced. */
import * as z from 'zod';
import { ROLLOUT_ANNOTATION } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { canonicalSpec, childShape, type RawSpec, SPEC, upgradeCounter } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import { digest, isRecord, parseJson, type Shape } from '../../lib/json.ts';
import { fieldName, getField } from '../../site/merge/fields.ts';
import type { SiteVars } from '../site-vars.ts';

export const fingerprint = (value: unknown): string => digest([value]).slice(0, 12);

/** A field of the spec, with the fingerprint of the value that the rollout gave it. */
const field = z.object({ path: z.array(z.string()), is: z.string() });
export type Field = z.output<typeof field>;

const replacement = field.extend({ was: z.unknown().optional() });

const given = z.object({
  /** Absent if the site has no revision: the only one was taken back. */
  revision: z.string().optional(),
  /** The revision has `upgrade: true`. */
  upgrades: z.boolean().optional(),
  /** The site's machines have been asked to install the revision's image, and that was not withdrawn. */
  asked: z.boolean().optional(),
  /** The rollout has changed the machines' settings, and has not yet raised `upgrade` to deliver them. */
  owesSettings: z.boolean().optional(),
  fields: z.array(field),
});

const mark = given.extend({
  /** The PXE's generation when it got the revision. */
  generation: z.int().optional(),
  /** The PXE's generation after the rollout's last write. */
  written: z.int().optional(),
  /** The rollout created the PXE, so taking the revision back suspends it. */
  created: z.boolean().optional(),
  /** The rollout's last raise of the counter `upgrade`. */
  raise: z
    .object({
      from: z.int(),
      to: z.int(),
      /** It was made for an earlier revision. */
      carried: z.boolean().optional(),
      /** It was made for settings alone, when it could wipe no machine. */
      inPlace: z.boolean().optional(),
    })
    .optional(),
  /** What the site had before this revision, and before the abandoned ones that led up to it. */
  before: given
    .extend({
      replaced: z.array(replacement),
      image: z.string().optional(),
      /** Release 0.1.0 noted only what its last write replaced, and not which revision that was. */
      isPartial: z.boolean().optional(),
    })
    .optional(),
  /** The images of the revisions that were abandoned or taken back here, which machines may have installed. */
  images: z.array(z.string()).optional(),
  /** The fingerprint of each of the site's own vars, as it was last written to the PXE. */
  vars: z.record(z.string(), z.string()).optional(),
  /** The revision that an undo took back, and the image that the site has had again since. */
  undone: z.object({ revision: z.string(), image: z.string().optional() }).optional(),
});
export type Mark = z.output<typeof mark>;

/** As release 0.1.0 wrote it. */
const firstMark = mark
  .pick({ revision: true, upgrades: true, generation: true, created: true })
  .extend({ replaced: z.array(replacement).default([]), kept: z.array(field).default([]) });

function migrate({ replaced, kept, ...rest }: z.output<typeof firstMark>, spec: RawSpec): Mark {
  if (!rest.revision) return { created: rest.created, fields: [] };
  const counter = replaced.find(({ path }) => path[0] === 'upgrade');
  const others = replaced.filter((each) => each !== counter);
  const isRaised = rest.upgrades && counter?.is === fingerprint(spec.upgrade);
  return {
    ...rest,
    asked: rest.upgrades,
    written: rest.generation,
    fields: [...others, ...kept].flatMap(({ path, is }) =>
      is === fingerprint(undefined) ? [] : { path, is },
    ),
    raise: isRaised
      ? { from: upgradeCounter({ upgrade: counter.was }), to: upgradeCounter(spec) }
      : undefined,
    before: { fields: [], replaced: others, isPartial: true },
  };
}

export function markOf(pxe: KubeObject | undefined): Mark | undefined {
  const json = parseJson(pxe?.metadata.annotations?.[ROLLOUT_ANNOTATION]);
  const current = mark.safeParse(json).data;
  const first = current ? undefined : firstMark.safeParse(json).data;
  return first ? migrate(first, pxe?.spec as RawSpec) : current;
}

function pathsOf(shape: Shape | undefined, value: unknown): string[][] {
  const entries = shape && isRecord(value) ? Object.entries(value) : [];
  if (entries.length === 0) return [[]];
  return entries.flatMap(([key, child]) =>
    pathsOf(childShape(shape, key), child).map((path) => [key, ...path]),
  );
}

/** The fields that a spec sets. */
export const fieldsOf = (spec: RawSpec): Field[] =>
  pathsOf(SPEC, spec).flatMap((path) => (path.length ? { path, is: fingerprint(getField(spec, path)) } : []));

/** Whether a change of the field gives the PXE another image, for which `upgrade` reinstalls a Plain machine. */
export const isImageField = ({ path }: Pick<Field, 'path'>): boolean =>
  /^(boot\.(kernel|initrds)|image\.source|assets\..*|k3s\.(binary|images))$/.test(path.join('.'));

/** Equal for two revisions that name the same image. */
export const imagePrint = (fields: Field[]): string =>
  fingerprint(Object.fromEntries(fields.filter(isImageField).map(({ path, is }) => [path.join('.'), is])));

/** Whether the revision has made its own raise for the image, which reinstalls a Plain machine that has another. */
export const isRaised = ({ raise }: Pick<Mark, 'raise'>): boolean =>
  raise !== undefined && !raise.carried && !raise.inPlace;

export const differsIn =
  (spec: RawSpec) =>
  ({ path, is }: Field): boolean =>
    fingerprint(getField(spec, path)) !== is;

/** The site's own vars that have yet to be written to its PXE. */
export const newVars = (written: Mark['vars'], vars: SiteVars): [string, string][] =>
  Object.entries(vars).filter(([key, value]) => written?.[key] !== fingerprint(value));

/** What the rules of a rollout need of a mark. The hub holds one for every site. */
export interface MarkReport extends Pick<
  Mark,
  'revision' | 'upgrades' | 'asked' | 'owesSettings' | 'created' | 'raise' | 'images' | 'undone' | 'vars'
> {
  /** The site has not reported on the revision. */
  isUnread: boolean;
  /** The site has not reported on the rollout's last write. */
  isBehind: boolean;
  /** The rollout's raise has not been changed since, and machines may still wait for their installs or upgrades. */
  isOpen: boolean;
  imagePrint: string;
  before?: 'whole' | 'partial';
  /** A field of the revision that has another value now. One of the image is named first. */
  altered?: { field: string; isImage: boolean };
}

export function markReport(pxe: KubeObject, mark = markOf(pxe)): MarkReport | undefined {
  if (!mark) return undefined;
  const { fields, before, generation = 0, written = 0, ...rest } = mark;
  const { observedGeneration = 0, machines, image } = (pxe.status ?? {}) as Partial<PxeStatus>;
  const spec = canonicalSpec(pxe.spec);
  const changed = fields.filter(differsIn(spec));
  const altered = changed.find(isImageField) ?? changed[0];
  const isBehind = observedGeneration < written;
  const mayWait =
    isBehind || image?.cached !== image?.wanted || (machines?.requested ?? machines?.pending) !== 0;
  return {
    ...rest,
    isUnread: observedGeneration < generation,
    isBehind,
    imagePrint: imagePrint(fields),
    isOpen: mark.raise?.to === upgradeCounter(spec) && mayWait,
    before: before && (before.isPartial ? 'partial' : 'whole'),
    altered: altered && { field: fieldName(altered.path), isImage: isImageField(altered) },
  };
}
