/** Carries out a command's proposal at the hub: its facts are what the site has reported, and its edits go to the hub's PXEs. */
import { isDeepStrictEqual as same } from 'node:util';
import { isOlder, tooOldFor } from '../../api/compatibility.ts';
import { configSchema } from '../../api/config.ts';
import { SYNC_LABEL } from '../../api/names.ts';
import type { KubeObject } from '../../api/object.ts';
import { REQUESTS_ANNOTATION, requestsOf, withAsker } from '../../api/requests.ts';
import { specDigest } from '../../api/spec.ts';
import type { KubeClient } from '../../kube/client.ts';
import { PXES, SECRETS } from '../../kube/kinds.ts';
import type { Editor } from '../../site/edits/apply.ts';
import { pxeIn } from '../../site/edits/facts.ts';
import { checkSpec, type Edit, previewEdit, watchOutcome } from '../../site/edits/proposal.ts';
import { PLACEHOLDER_NETWORK } from '../../site/plan/render/facts.ts';
import { encodeSecretData } from '../../site/store/secrets.ts';
import { reportedFacts } from './facts.ts';
import type { SiteCopy } from './site-copy.ts';

export function hubEditor(client: KubeClient, copy: SiteCopy, user: string): Editor {
  const { site, agent } = copy;
  const facts = reportedFacts(copy);
  const { namespace } = configSchema.parse({}).cluster;
  const readSecret = (name: string): Promise<KubeObject | undefined> =>
    client.get({ ...SECRETS, namespace: site, name });
  const holds = (live: KubeObject | undefined, data: object): boolean =>
    same(live?.data ?? {}, data) && live?.metadata.labels?.[SYNC_LABEL] === 'true';

  async function storeSecret(name: string, values: Record<string, string>, keepsKeys = false): Promise<void> {
    const live = await readSecret(name);
    const data = { ...(keepsKeys && (live?.data as object | undefined)), ...encodeSecretData(values) };
    if (holds(live, data)) return;
    // Without its annotations it is no longer a rollout's copy, so the rollout leaves it alone.
    const labels = { ...live?.metadata.labels, [SYNC_LABEL]: 'true' };
    const metadata = { name, namespace: site, labels, resourceVersion: live?.metadata.resourceVersion };
    await (live ? client.update({ ...live, metadata, data }) : client.create({ ...SECRETS, metadata, data }));
  }

  /** It fails if the hub's copy has changed since it was read. */
  async function storePxe({ name, spec, metadata: given }: Edit): Promise<void> {
    const feature = agent && tooOldFor(agent, spec);
    if (feature) throw new Error(`the agent of ${site} is too old for ${feature}: upgrade pxelet there`);
    const before = copy.pxes.find(({ metadata }) => metadata.name === name);
    const old = before?.metadata;
    const pending = (before && requestsOf(before)) ?? [];
    // The version check: an older agent cannot read the entry that names the user, and would drop the whole list.
    const requests = agent && isOlder(agent) ? pending : withAsker(pending, user, before?.spec ?? {}, spec);
    const asked = !same(requests, pending) && { [REQUESTS_ANNOTATION]: JSON.stringify(requests) };
    const metadata = {
      ...{ ...old, name, namespace: site },
      labels: { ...old?.labels, ...given?.labels },
      annotations: { ...old?.annotations, ...given?.annotations, ...asked },
    };
    const object = { ...PXES, metadata, spec };
    await (old ? client.update(object) : client.create(object));
  }

  return {
    facts,
    namespaces: [namespace, site],
    // The hub has none of a site's own Secrets and files, so only the site can tell whether one is missing.
    check: (edit, given = {}, together = []) =>
      checkSpec(facts, edit, together, {
        ...{ namespace, site, networkOf: () => PLACEHOLDER_NETWORK },
        secretOf: (name) => (Object.hasOwn(given, name) ? given[name] : undefined),
      }),
    async commit({ edits, secrets, wipes }) {
      const previews = edits.map((edit) => previewEdit(facts, edit));
      const outcome = watchOutcome(facts, previews, wipes);
      for (const [name, values] of Object.entries(secrets?.values ?? {}))
        await storeSecret(name, values, secrets?.keepsKeys);
      for (const edit of edits.filter((_, at) => previews[at]?.change !== 'unchanged')) await storePxe(edit);
      facts.assume(edits);
      return outcome();
    },
    // The hub keeps no history, so it accepts an export only while the PXE is unchanged.
    baseOfExport(name, exported) {
      const { spec } = pxeIn(facts, name);
      return exported.from === 'site' && exported.digest === specDigest(spec) ? spec : undefined;
    },
    lastApplied: (name) => pxeIn(facts, name).spec,
    async changeOfSecret(name, values) {
      const live = await readSecret(name);
      return !live ? 'created' : holds(live, encodeSecretData(values)) ? 'unchanged' : 'configured';
    },
    hasAssets: () => Promise.resolve(true),
  };
}
