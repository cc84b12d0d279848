/** What a rollout writes to a site's PXE. Each write may be repeated, and none deletes the PXE. */
import { isDeepStrictEqual as same } from 'node:util';
import { ROLLOUT_ANNOTATION } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { ROLLOUT_LIMITS, ROLLOUT_MANAGER } from '../../api/rollout.ts';
import { canonicalSpec, childShape, type RawSpec, SPEC, upgradeCounter } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import type { KubeClient } from '../../kube/client.ts';
import { PXES } from '../../kube/kinds.ts';
import { union } from '../../lib/collections.ts';
import type { Shape } from '../../lib/json.ts';
import { getField, setField } from '../../site/merge/fields.ts';
import { changedFields } from '../../site/merge/merge.ts';
import type { SiteVars } from '../site-vars.ts';
import {
  differsIn,
  fieldsOf,
  fingerprint,
  imagePrint,
  isImageField,
  isRaised,
  type Mark,
  markOf,
  markReport,
  newVars,
} from './mark.ts';
import { overlay } from './revisions.ts';
import { changesSettings } from './settings.ts';

interface Give {
  kind: 'give';
  revision: string;
  upgrades: boolean;
  spec: RawSpec;
  /** The least value to raise `upgrade` to. Absent: the write asks nothing of the machines. */
  counter?: number;
  /** A machine runs the image of a revision that was taken back. */
  hasStrays?: boolean;
  /** An undo passes over these revisions. */
  abandoned?: string[];
}

/** Each but `give` and `vars` is made only if the PXE still has the revision. */
export type Write =
  | Give
  /** Brings only the site's own vars, as every other write does too. */
  | { kind: 'vars' }
  | { kind: 'raise'; revision?: string; counter: number }
  /** For settings alone. It wipes no machine as long as the site serves `image`, and is made only then. */
  | { kind: 'raiseInPlace'; revision?: string; counter: number; image?: string }
  /** Lowers `upgrade` again, which cancels the installs and upgrades that have not begun. */
  | { kind: 'withdraw'; revision?: string }
  /** Both give the site what it had before. `takeBack` is for a revision that the site has not read. */
  | { kind: 'undo' | 'takeBack'; revision: string };

interface Marked {
  spec: RawSpec;
  mark: Mark;
}

/** The path itself, or the part above it that exists only as a whole, such as `repair`, if the spec lacks that. */
function droppedPart(spec: RawSpec, path: string[]): string[] {
  let shape: Shape | undefined = SPEC;
  const index = path.findIndex((key, at) => {
    shape = childShape(shape, key);
    return shape?.kind === 'entity' && getField(spec, path.slice(0, at + 1)) === undefined;
  });
  return index < 0 ? path : path.slice(0, index + 1);
}

function raise({ spec, mark }: Marked, counter: number, inPlace?: true): Marked {
  const from = upgradeCounter(spec);
  const to = Math.max(counter, from + 1);
  const asked = inPlace ? mark.asked : true;
  return {
    spec: { ...spec, upgrade: to },
    mark: { ...mark, asked, owesSettings: undefined, raise: { from, to, inPlace } },
  };
}

/** Whether the site has read the PXE as it is now, and found that image in it. */
function hasReported({ metadata, status }: KubeObject, image: string | undefined): boolean {
  const reported = (status ?? {}) as Partial<PxeStatus>;
  return reported.observedGeneration === metadata.generation && reported.image?.wanted === image;
}

/** If someone has changed the counter since the raise, their value stays. */
function lower({ spec, mark: { raise, ...mark } }: Marked): Marked {
  return {
    spec: raise?.to === upgradeCounter(spec) ? setField(spec, ['upgrade'], raise.from || undefined) : spec,
    mark,
  };
}

/** What is to be asked again once the last raise has been lowered. */
const unasked = ({ raise }: Mark): Partial<Mark> =>
  raise?.inPlace ? { owesSettings: true } : { asked: false };

function withdraw(marked: Marked): Marked {
  const { spec, mark } = lower(marked);
  return { spec, mark: { ...mark, ...unasked(marked.mark) } };
}

/** A field that someone has changed since stays. So does the whole image then, since its parts must fit each other. */
function specBefore({ spec, mark }: Marked): RawSpec {
  const { replaced = [] } = mark.before ?? {};
  const isEdited = differsIn(spec);
  const keepsImage = replaced.filter(isImageField).some(isEdited);
  return replaced
    .filter((field) => !isEdited(field) && !(keepsImage && isImageField(field)))
    .reduce((result, { path, was }) => setField(result, path, was), spec);
}

/** The image of the revision, once the site has reported it. */
function imageOf(live: KubeObject | undefined): string | undefined {
  const { image, observedGeneration } = (live?.status ?? {}) as Partial<PxeStatus>;
  return (observedGeneration ?? 0) >= (markOf(live)?.written ?? 0) ? image?.wanted : undefined;
}

function imagesTried(
  { images = [], upgrades, generation = 0 }: Mark,
  live: KubeObject | undefined,
): string[] {
  const { image, observedGeneration = 0 } = (live?.status ?? {}) as Partial<PxeStatus>;
  const tried = upgrades && observedGeneration >= generation && image?.wanted;
  return union(images, tried ? [tried] : []).slice(-ROLLOUT_LIMITS.abandoned);
}

function restore(marked: Marked, live: KubeObject, isUndo: boolean): Marked {
  const { revision = '', created, before, upgrades: upgraded, raise: lastRaise } = marked.mark;
  const { replaced, image, isPartial, ...earlier } = before ?? { fields: [] };
  const { isOpen, isUnread } = markReport(live) ?? {};
  // Lowering a raise that the machines have met would gain nothing.
  const lowered = isOpen ? lower(marked) : marked;
  const spec = created ? { ...lowered.spec, suspend: true } : specBefore(lowered);
  return {
    spec,
    mark: {
      ...(created ? { fields: [] } : earlier),
      ...((marked.mark.owesSettings ?? changesSettings(marked.spec, spec)) && { owesSettings: true }),
      // The earlier revision's own requests may just have been cancelled.
      // The site may also have acted on a raise without reporting it.
      ...(isOpen && (lastRaise?.carried ?? lastRaise?.inPlace) && unasked(marked.mark)),
      ...(isUnread && upgraded && { asked: false }),
      created,
      images: imagesTried(marked.mark, live),
      undone: isUndo ? { revision, image } : undefined,
    },
  };
}

function give(marked: Marked, live: KubeObject | undefined, write: Give): Marked {
  const { spec: given, revision, upgrades, counter } = write;
  const fields = fieldsOf(given);
  const isNewImage = imagePrint(fields) !== imagePrint(marked.mark.fields);
  const isSuperseded = (isNewImage || !upgrades) && live && markReport(live)?.isOpen;
  const { spec: old, mark: last } = isSuperseded ? withdraw(marked) : marked;
  const isVacant = last.created === true && !last.revision;
  const image = fields.filter(isImageField);
  // An image that the site has put in place of the rollout's stays until a revision has another.
  const hasOwnImage = !isNewImage && image.some(differsIn(old));

  const trimmed = last.fields
    .filter(({ path }) => getField(given, path) === undefined)
    .reduce(
      (rest, { path }) => setField(rest, droppedPart(given, path), undefined),
      isVacant ? { ...old, suspend: undefined } : old,
    );
  const spec = (hasOwnImage ? image : []).reduce(
    (result, { path }) => setField(result, path, getField(old, path)),
    canonicalSpec(overlay(SPEC, trimmed, given)),
  );

  const passesOver = last.before && write.abandoned?.includes(last.revision ?? '');
  const base = passesOver ? specBefore({ spec: old, mark: last }) : old;
  const earlier = (passesOver && last.before) || {
    ...{ revision: last.revision, upgrades: last.upgrades, asked: last.asked, fields: last.fields },
    owesSettings: last.owesSettings,
    image: imageOf(live),
  };
  const replaced = changedFields(base, spec).map((path) => ({
    path,
    was: getField(base, path),
    is: fingerprint(getField(spec, path)),
  }));
  const mark: Mark = {
    ...{ revision, upgrades, fields },
    // A PXE that does not exist yet has no machines to ask.
    asked: !live || (last.asked && !isNewImage),
    owesSettings: (live && (last.owesSettings ?? changesSettings(old, spec))) || undefined,
    created: !live || isVacant || (passesOver && last.created) || undefined,
    raise: last.raise && { ...last.raise, carried: true },
    before: { ...earlier, replaced },
    images: passesOver ? imagesTried(last, live) : undefined,
  };
  const asks = upgrades && counter !== undefined && !hasOwnImage && (!mark.asked || write.hasStrays);
  return asks ? raise({ spec, mark }, counter) : { spec, mark };
}

/** The PXE's spec and mark after the write. Nothing if the write has been made, or no longer applies. */
export function outcomeOf(live: KubeObject | undefined, write: Write): Marked | undefined {
  const marked = { spec: canonicalSpec(live?.spec), mark: markOf(live) ?? { fields: [] } };
  const { revision, raise: lastRaise, owesSettings } = marked.mark;
  if (write.kind === 'give') return revision === write.revision ? undefined : give(marked, live, write);
  if (write.kind === 'vars') return markOf(live) && marked;
  if (!live || revision !== write.revision) return undefined;
  switch (write.kind) {
    case 'raise':
      return isRaised(marked.mark) ? undefined : raise(marked, write.counter);
    case 'raiseInPlace':
      return owesSettings && hasReported(live, write.image) ? raise(marked, write.counter, true) : undefined;
    case 'withdraw':
      return lastRaise && withdraw(marked);
    case 'takeBack':
      return markReport(live)?.isUnread ? restore(marked, live, false) : undefined;
    case 'undo':
      return restore(marked, live, true);
  }
}

/**
 * A site's own vars win over a revision's, and are no part of it. Each value is written once, so that a later edit
 * of it in the PXE stays.
 */
function withSiteVars(live: KubeObject | undefined, write: Write, vars: SiteVars): Marked | undefined {
  const paths = Object.keys(vars).map((key) => ['vars', key]);
  const withoutThem = (spec: RawSpec): RawSpec =>
    paths.reduce((rest, path) => setField(rest, path, undefined), spec);
  const outcome = outcomeOf(
    live,
    write.kind === 'give' ? { ...write, spec: withoutThem(write.spec) } : write,
  );
  const written = markOf(live)?.vars;
  const news = newVars(written, vars);
  if (!outcome || (write.kind === 'vars' && news.length === 0)) return undefined;
  const prints = { ...written, ...Object.fromEntries(news.map(([key, value]) => [key, fingerprint(value)])) };
  return {
    spec: news.reduce((spec, [key, value]) => setField(spec, ['vars', key], value), outcome.spec),
    mark: {
      ...outcome.mark,
      fields: outcome.mark.fields.filter(({ path }) => !paths.some((own) => same(own, path))),
      vars: paths.length
        ? Object.fromEntries(Object.entries(prints).filter(([key]) => Object.hasOwn(vars, key)))
        : undefined,
    },
  };
}

/** The spec and the mark change in one write, which fails if the PXE has changed since it was read. */
export async function writeTo(
  client: KubeClient,
  site: string,
  name: string,
  write: Write,
  vars: SiteVars = {},
): Promise<void> {
  const live = await client.get({ ...PXES, namespace: site, name });
  const outcome = withSiteVars(live, write, vars);
  if (!outcome) return;
  // Parts that do not change keep their spelling, so that they also keep their owners.
  const old = canonicalSpec(live?.spec);
  const changes = union(Object.keys(old), Object.keys(outcome.spec)).flatMap((key) =>
    same(old[key], outcome.spec[key]) ? [] : [[key, outcome.spec[key]] as const],
  );
  const written = (live?.metadata.generation ?? 0) + Math.min(1, changes.length);
  const mark = { ...outcome.mark, written, ...(write.kind === 'give' && { generation: written }) };
  const annotations = { ...live?.metadata.annotations, [ROLLOUT_ANNOTATION]: JSON.stringify(mark) };
  await client.writeAs(ROLLOUT_MANAGER, {
    ...PXES,
    metadata: { ...live?.metadata, name, namespace: site, annotations },
    spec: { ...(live?.spec as RawSpec | undefined), ...Object.fromEntries(changes) },
  });
}
