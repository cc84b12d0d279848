import { expect, test } from 'vitest';
import { OWNER_LABEL } from '../../../agent/api/names.ts';
import { desire, type Desired } from '../../../agent/kube/apply/desired.ts';
import { configMap } from '../objects.ts';
import { createSite, type Intercept, type Site, useCluster, WRITES } from './applier.ts';

const cluster = useCluster();

type Plans = Record<string, Desired[]>;

class PowerCut extends Error {}

/** From its nth step on, nothing more is read, written or committed. */
function cutAt(nth: number): Intercept {
  let count = 0;
  return (step) => {
    if (count >= nth || (WRITES.includes(step) && ++count === nth)) throw new PowerCut();
  };
}

function precious({ namespace }: Site) {
  const metadata = { namespace, name: 'precious', annotations: { 'pxelet.dev/prune': 'disabled' } };
  return desire({ ...configMap(namespace, 'precious'), metadata });
}

const before = (site: Site): Plans => ({
  a: [site.map('edited'), site.map('removed'), site.map('moved'), precious(site)],
  b: [],
});
// An update, a create, a delete, a release, a hand-over, and a name that is someone else's.
const during = ({ map }: Site): Plans => ({
  a: [map('edited', { key: 'value', extra: '1' }), map('added'), map('taken')],
  b: [map('moved', { now: 'b' })],
});
const afterwards: Record<string, (site: Site) => Plans> = {
  'goes back': ({ map }) => ({ a: [map('edited'), map('removed'), map('moved')], b: [] }),
  'goes on': ({ map }) => ({ a: [map('edited', { other: '2' }), map('later')], b: [map('added')] }),
  'is deleted': () => ({ a: [], b: [] }),
};

/** Twice, because an owner keeps its row until the other has taken the object. */
async function converge(site: Site, plans: Plans, intercept?: Intercept) {
  const applier = site.start(cluster.admin, intercept);
  const owners = Object.keys(plans);
  for (const owner of owners) site.plans.set(owner, plans[owner]);
  for (const owner of [...owners, ...owners]) await applier.run(owner);
}

test.each(Object.keys(afterwards))(
  'stopped dead before and after every write and commit, when the plan then %s',
  async (sequel) => {
    let nth = 0;
    for (let wasCut = true; wasCut;) {
      const site = await createSite(cluster);
      const bystanders = [await site.bystander('copy', 'a'), await site.bystander('taken', 'a')];
      await converge(site, before(site));
      const error = await converge(site, during(site), cutAt(++nth)).catch((error) => error);
      if (error && !(error instanceof PowerCut)) throw error;
      wasCut = error !== undefined;

      const plans = afterwards[sequel](site);
      await converge(site, plans);

      const { items } = await cluster.admin.list(site.maps);
      const live = items.map(({ metadata, data }) => [metadata.name, [metadata.labels?.[OWNER_LABEL], data]]);
      const planned = Object.entries(plans).flatMap(([owner, plan]) =>
        plan.map((desired) => [desired.ref.name, [owner, desired.body().data]]),
      );
      expect(Object.fromEntries(live), `cut at step ${nth}`).toEqual({
        ...Object.fromEntries(planned),
        precious: [undefined, { key: 'value' }],
        copy: expect.anything(),
        taken: expect.anything(),
      });
      expect([await site.get('copy'), await site.get('taken')]).toEqual(bystanders);
      expect(site.rowNames(), `cut at step ${nth}`).toEqual(planned.map(([name]) => name).sort());
    }
    expect(nth).toBeGreaterThan(20);
  },
);
