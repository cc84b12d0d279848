import { isDeepStrictEqual as same } from 'node:util';
import { ownNamespaces } from '../../api/config.ts';
import type { RawSpec } from '../../api/spec.ts';
import { fieldName } from '../merge/fields.ts';
import { merge } from '../merge/merge.ts';
import { PlanError } from '../render/plan.ts';
import type { Site } from '../site.ts';
import { checkEdit, commitEdits, type EditResult, livingPxe, previewEdit } from './edits.ts';
import { type Finding, readResources } from './resources.ts';

export interface ApplyRequest {
  documents: unknown[];
  dryRun?: boolean;
  /** From `pxelet edit`: the spec that the editor was opened on. What has changed since then is kept. */
  base?: RawSpec;
}

export interface ApplyReply {
  /** If there are any, nothing was stored. */
  findings: Finding[];
  pxes: (EditResult & { before?: RawSpec; after?: RawSpec })[];
  secrets: Pick<EditResult, 'name' | 'change'>[];
}

/** Stores all of the documents, or none. */
export async function applyDocuments(
  site: Site,
  { documents, dryRun, base }: ApplyRequest,
): Promise<ApplyReply> {
  const { store } = site;

  const { pxes, secrets, findings } = readResources(documents, ownNamespaces(site.config()));
  const revisions = (): string => pxes.map(({ name }) => store.pxes.revisionOf(name)).join();
  const merged = revisions();
  const edits = pxes.map((edit) => {
    const { document } = edit;
    if (!base) return edit;
    const { ours, conflicts } = merge(base, edit.spec, livingPxe(site, edit.name)?.spec ?? base);
    for (const { path, theirs } of conflicts) {
      const message = `${fieldName(path)} was changed to ${JSON.stringify(theirs) ?? 'nothing'} while you edited it`;
      findings.push({ document, path: ['spec'], message });
    }
    return { ...edit, spec: ours };
  });
  for (const edit of edits) {
    await checkEdit(site, edit, secrets, edits).catch((error: unknown) => {
      if (!(error instanceof PlanError)) throw error;
      findings.push({ ...error.problem, document: edit.document });
    });
  }
  if (base && revisions() !== merged) return applyDocuments(site, { documents, dryRun, base });
  if (findings.length) return { findings, pxes: [], secrets: [] };

  const secretResults = Object.entries(secrets).map(([name, data]) => {
    const old = store.secrets.get(name);
    return { name, change: !old ? 'created' : same(old, data) ? 'unchanged' : 'configured' } as const;
  });
  if (dryRun) {
    const previews = edits.map((edit) => ({
      ...previewEdit(site, edit),
      before: livingPxe(site, edit.name)?.spec,
      after: edit.spec,
    }));
    return { findings, pxes: previews, secrets: secretResults };
  }
  const results = await commitEdits(site, edits, {
    also() {
      for (const [name, data] of Object.entries(secrets)) store.secrets.saveLocal(name, data);
    },
  });
  return { findings, pxes: results, secrets: secretResults };
}
