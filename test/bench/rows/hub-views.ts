/** The hub's commands and page with large fleets. The rows share one measurement. `SITES=1000` skips the largest. */
import { PXELET } from '../../lab/agent.ts';
import type { ApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { freePort, local } from '../../lab/process.ts';
import { CLUSTER_PARTS } from '../cluster.ts';
import { siteName, startCopiedFleet } from '../copied-fleet.ts';
import { memoryMiB } from '../load.ts';
import { median, once, type Row, type Sample, takeTurns } from '../row.ts';

const SIZES = [100, 1000, 10_000].filter(
  (sites) => sites <= Math.max(1000, Number(process.env.SITES ?? Infinity)),
);
const PATIENCE_MS = 600_000;

type Figure = 'hub status' | 'hub sites' | 'kubectl' | 'page' | 'start' | 'memory';
type Figures = Record<Figure, number>;

async function secondsOf(work: () => Promise<string>, expected: RegExp): Promise<Sample> {
  const start = performance.now();
  const output = await work();
  if (!expected.test(output)) throw new Error(`${expected} is not in:\n${output.slice(0, 2000)}`);
  return { value: (performance.now() - start) / 1000 };
}

/** The same five lists as the commands read, at the same time. Its tables are made by the server, which is its quickest way. */
async function listWithKubectl({ kubectl }: ApiServer): Promise<string> {
  const lists = [
    'namespaces',
    'rolebindings -A --field-selector metadata.name=pxelet-site',
    'leases -A --field-selector metadata.name=pxelet',
    'pxes -A',
    'pxemachines -A',
  ];
  return (await Promise.all(lists.map((list) => kubectl(['get', ...list.split(' ')])))).join('');
}

/** With a new "hub run", so that its peak covers reading the whole fleet, and the page is in no cache. */
async function measureAt(server: ApiServer, sites: number): Promise<Figures> {
  const hub = (kubeconfig: string, ...args: string[]) => [
    ...PXELET,
    'hub',
    ...args,
    '--kubeconfig',
    kubeconfig,
  ];
  const listen = `127.0.0.1:${await freePort()}`;
  const own = await server.kubeconfigForServiceAccount('kube-system', 'pxelet-hub');
  const controller = local.start(hub(own, 'run', '--listen', listen));
  const start = await secondsOf(
    () => controller.waitFor('"connected"', PATIENCE_MS).then(controller.output),
    /connected/,
  );
  const page = await secondsOf(
    async () => (await fetch(`http://${listen}/`)).text(),
    new RegExp(siteName(0)),
  );
  await eventually(async () => (await server.get('pxefleet', 'workers')).status.sites.connected === sites);

  const last = new RegExp(siteName(sites - 1));
  const rounds = await takeTurns(sites < 1000 ? 3 : 1, {
    'hub status': () =>
      secondsOf(() => local.run(hub(server.kubeconfig, 'status')), new RegExp(`workers +${sites} `)),
    'hub sites': () => secondsOf(() => local.run(hub(server.kubeconfig, 'sites')), last),
    kubectl: () => secondsOf(() => listWithKubectl(server), last),
  });
  const commands = Object.entries(rounds).map(([name, samples]) => [
    name,
    median(samples.map(({ value }) => value)),
  ]);
  const memory = memoryMiB(controller.pid, 'VmHWM');
  await controller.stop();
  return { ...Object.fromEntries(commands), page: page.value, start: start.value, memory };
}

async function measureAll(): Promise<Figures[]> {
  const { server, growTo } = await startCopiedFleet();
  const all: Figures[] = [];
  for (const sites of SIZES) {
    await growTo(sites);
    all.push(await measureAt(server, sites));
  }
  return all;
}

const measured = once(measureAll);

/** The figure of the largest fleet is the one that is judged. */
const bySize = (all: Figures[], figure: Figure): Sample[] => [
  {
    value: all.at(-1)![figure],
    ...Object.fromEntries(
      SIZES.slice(0, -1).map((sites, index) => [`at ${sites} sites`, all[index][figure]]),
    ),
  },
];

/** The growth of each cost divided by that of the fleet, between the two largest sizes. */
function growth(all: Figures[]): Sample[] {
  const [small, large] = all.slice(-2);
  const times = SIZES.at(-1)! / SIZES.at(-2)!;
  const figures: Figure[] = ['hub status', 'hub sites', 'page', 'start', 'memory'];
  const ratios = Object.fromEntries(figures.map((figure) => [figure, large[figure] / small[figure] / times]));
  return [{ value: Math.max(...Object.values(ratios)), ...ratios }];
}

function row(
  name: string,
  title: string,
  unit: string,
  target: number,
  samples: (all: Figures[]) => Record<string, Sample[]>,
): Row {
  return {
    ...{ name, unit, target, title: `${title}, with ${SIZES.at(-1)} sites of 3 machines` },
    packages: {
      ...CLUSTER_PARTS.packages,
      e2fsprogs: 'mke2fs',
      fdisk: 'sfdisk',
      mtools: 'mcopy',
      zstd: 'zstd',
    },
    install: CLUSTER_PARTS.install,
    measure: async (rounds) => samples(await measured(rounds)),
  };
}

const againstKubectl = (figure: Figure) => (all: Figures[]) => ({
  pxelet: bySize(all, figure),
  kubectl: bySize(all, 'kubectl'),
});

export const hubViewRows = [
  row(
    'hub-status',
    '"hub status", against kubectl listing the same objects',
    's',
    1.5,
    againstKubectl('hub status'),
  ),
  row('hub-sites', '"hub sites", against the same', 's', 1.5, againstKubectl('hub sites')),
  row('hub-page', "The fleet page's first view", 's', 1, (all) => ({ pxelet: bySize(all, 'page') })),
  row('hub-start', 'The start of "hub run", against kubectl', 's', 1.5, againstKubectl('start')),
  row('hub-memory', 'Peak memory of "hub run"', 'MiB', 500, (all) => ({ pxelet: bySize(all, 'memory') })),
  row('hub-growth', 'Cost of each site, against a tenth of the fleet', 'times', 1.2, (all) => ({
    pxelet: growth(all),
  })),
];
