/** The commands hub rollout status, pause, resume and undo. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import type { RolloutAction } from '../../api/action.ts';
import type { RolloutStatus } from '../../api/rollout.ts';
import { refuseStale } from '../../hub/leader.ts';
import { describeOutcome, describeTurn, readRollout } from '../../hub/rollout/actions.ts';
import type { KubeClient } from '../../kube/client.ts';
import { hubClock, type HubOptions, kubeconfigOption, withHub } from '../shared/hub.ts';
import { examples, type Format, outputOption } from '../shared/options.ts';
import { print, printAs, printUpgrades, printWipes, table } from '../shared/output.ts';
import { SYSTEM_HEADINGS, systemRow } from './systems.ts';

type Options = HubOptions & { watch?: boolean; dryRun?: boolean; output?: Format };

const POLL_MS = 2000;

export function hubRolloutCommand(parent: Command): void {
  const rollout = parent
    .command('rollout')
    .description('follow, pause, resume or undo a PXERollout')
    .addHelpText(
      'after',
      examples('pxelet hub rollout status nodes --watch', 'pxelet hub rollout undo nodes'),
    );
  const add = (
    verb: string,
    description: string,
    act: (client: KubeClient, name: string, options: Options) => Promise<void>,
  ): Command =>
    rollout
      .command(verb)
      .description(description)
      .argument('<name>', 'the PXERollout')
      .addOption(kubeconfigOption())
      .addHelpText('after', examples(`pxelet hub rollout ${verb} nodes`))
      .action((name: string, options: Options) => withHub(options, (client) => act(client, name, options)));

  add(
    'status',
    "show each wave's progress; the exit code is 1 if it has halted, is invalid or is stale",
    showStatus,
  )
    .option('-w, --watch', 'follow it until it is complete, undone or halted')
    .addOption(outputOption().conflicts('watch'));
  const DRY_RUN = ['--dry-run', 'only list the affected machines, and show which keep their data'] as const;
  add('pause', 'stop giving the revision to further sites', steer('pause'));
  add('resume', 'continue after a pause or a halt', steer('resume')).option(...DRY_RUN);
  add(
    'undo',
    "cancel the waiting installs and upgrades, and restore each site's previous spec",
    steer('undo'),
  ).option(...DRY_RUN);
}

const steer =
  (verb: RolloutAction['verb']) =>
  async (client: KubeClient, name: string, { dryRun }: Options): Promise<void> => {
    const { steerRollout } = await import('../../hub/actions/commands.ts');
    const outcome = await steerRollout(client, { verb, rollout: name }, dryRun);
    const { wipes, upgrades } = outcome;
    print(`pxerollout/${name} ${describeOutcome(verb, outcome)}${dryRun ? ' (dry run)' : ''}`);
    if (wipes.length + upgrades.length > 0) print(`  ${describeTurn(verb)}`);
    printWipes(wipes);
    printUpgrades(upgrades);
  };

async function showStatus(client: KubeClient, name: string, { watch, output }: Options): Promise<void> {
  const now = await hubClock(client);
  for (let shown = ''; ; await sleep(POLL_MS)) {
    const rollout = await readRollout(client, name);
    const status =
      rollout.status?.observedGeneration === rollout.metadata.generation ? rollout.status : undefined;
    const text = status
      ? describe(name, status)
      : `pxerollout/${name}: "pxelet hub run" has not processed the latest spec yet`;
    if (output) printAs(output, { ...rollout, metadata: { ...rollout.metadata, managedFields: undefined } });
    else if (text !== shown) print(shown ? `\n${text}` : text);
    shown = text;
    await refuseStale(client, now);
    if (status?.phase === 'Halted' || status?.phase === 'Invalid') process.exitCode = 1;
    if (!watch || process.exitCode || status?.phase === 'Complete' || status?.phase === 'Undone') return;
  }
}

function describe(name: string, status: Partial<RolloutStatus>): string {
  const { phase, message, revision, waves = [], machines, systems = [], notices = [] } = status;
  const headings = [
    'WAVE',
    'SITES',
    'DONE',
    'UPDATING',
    'FAILING',
    'SILENT',
    'WAITING',
    'LEFT OUT',
    'OUT OF DATE',
  ];
  const rows = waves.map((w, index) => [
    index + 1,
    w.total,
    w.done,
    w.updating,
    w.failing,
    w.silent,
    w.waiting,
    w.leftOut,
    w.outOfDate ?? 0,
  ]);
  const sites = notices.map(({ site, state, message }) => [
    site,
    state.replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`),
    message,
  ]);
  return [
    `pxerollout/${name}${revision ? `, revision ${revision}` : ''}: ${phase}: ${message}`,
    ...(rows.length ? [table([headings, ...rows])] : []),
    ...(machines?.total
      ? [
          `machines: ${machines.upToDate} of ${machines.total} up to date, ${machines.upgrading} being upgraded in place; an upgrade keeps the data of ${machines.inPlace}`,
        ]
      : []),
    ...(systems.length ? [table([SYSTEM_HEADINGS, ...systems.map(systemRow)])] : []),
    ...(sites.length ? [table([['SITE', 'STATE', 'MESSAGE'], ...sites])] : []),
  ].join('\n\n');
}
