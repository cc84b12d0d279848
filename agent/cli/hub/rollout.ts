/** The commands hub rollout status, pause, resume and undo. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { type KubeObject, refOf } from '../../api/object.ts';
import { type Revision, ROLLOUTS, rolloutSpec, type RolloutStatus } from '../../api/rollout.ts';
import { refuseStale } from '../../hub/leader.ts';
import { revisionId } from '../../hub/rollout/revisions.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { hubClock, type HubOptions, kubeconfigOption, withHub } from '../shared/hub.ts';
import { examples, type Format, outputOption } from '../shared/options.ts';
import { print, printAs, printWipes, table } from '../shared/output.ts';

type Rollout = KubeObject & { spec: { upgrade?: boolean }; status?: Partial<RolloutStatus> };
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
    .option('-w, --watch', 'follow it until it is complete or has halted')
    .addOption(outputOption().conflicts('watch'));
  add('pause', 'give the revision to no further site', async (client, name) => {
    await client.mergePatch(refOf(await read(client, name)), { spec: { paused: true } });
    print(`pxerollout/${name} paused. Sites that have the revision go on with it.`);
  });
  add('resume', 'go on after a pause or a halt', async (client, name) => {
    const { status } = await client.mergePatch(refOf(await read(client, name)), { spec: { paused: false } });
    const { halted } = (status ?? {}) as Partial<RolloutStatus>;
    if (halted)
      await client.mergePatch(
        { ...ROLLOUTS, name },
        { status: { halted: null, phase: 'Progressing', message: 'resumed' } },
        'status',
      );
    print(
      `pxerollout/${name} resumed${halted ? '. It halts again if more than maxFailures sites still fail.' : ''}`,
    );
  });
  add('undo', 'go back to the last revision that was complete', undo).option(
    '--dry-run',
    'only name the machines and the disks',
  );
}

async function read(client: KubeClient, name: string): Promise<Rollout> {
  const rollout = await client.get({ ...ROLLOUTS, name });
  if (!rollout) throw new Error(`there is no PXERollout ${name}: "kubectl get pxerollouts" lists them`);
  return rollout as Rollout;
}

async function undo(client: KubeClient, name: string, options: Options): Promise<void> {
  const rollout = await read(client, name);
  const { spec, status = {} } = rollout;
  const present = revisionId({ template: {}, overrides: [], ...spec });
  // The newest edit may be one that "hub run" has refused, or has not seen yet.
  const target = (present === status.revision ? status.previous : (status.completed ?? status.previous)) as
    Revision | undefined;
  if (!target || revisionId(target) === present)
    throw new Error(
      `PXERollout ${name} has no earlier revision that was complete: apply the template that you want`,
    );
  const undone = { ...spec, ...target, paused: false };
  const { wipesOfRevision } = await import('../remote/rollout-wipes.ts');
  const wipes = await wipesOfRevision(client, name, rolloutSpec.parse(undone));
  if (!options.dryRun) {
    // The status changes often, and only a change of the spec is a reason to think again.
    const fresh = await read(client, name);
    if (fresh.metadata.generation !== rollout.metadata.generation) return undo(client, name, options);
    try {
      await client.update({ ...fresh, spec: undone });
    } catch (error) {
      if (isStatus(error, 409)) return undo(client, name, options);
      throw error;
    }
  }
  const suffix = options.dryRun ? ' (dry run)' : '';
  print(
    `pxerollout/${name} goes back to revision ${revisionId(target)}, at the sites that have another${suffix}`,
  );
  if (wipes.length > 0) print("  unless it still has that revision's image, in its site's wave:");
  printWipes(wipes);
}

async function showStatus(client: KubeClient, name: string, { watch, output }: Options): Promise<void> {
  const now = await hubClock(client);
  for (let shown = ''; ; await sleep(POLL_MS)) {
    const rollout = await read(client, name);
    const status =
      rollout.status?.observedGeneration === rollout.metadata.generation ? rollout.status : undefined;
    const text = status
      ? describe(name, status)
      : `pxerollout/${name}: "pxelet hub run" has yet to see its newest spec`;
    if (output) printAs(output, { ...rollout, metadata: { ...rollout.metadata, managedFields: undefined } });
    else if (text !== shown) print(shown ? `\n${text}` : text);
    shown = text;
    await refuseStale(client, now);
    if (status?.phase === 'Halted' || status?.phase === 'Invalid') process.exitCode = 1;
    if (!watch || process.exitCode || status?.phase === 'Complete') return;
  }
}

function describe(name: string, status: Partial<RolloutStatus>): string {
  const { phase, message, revision, waves = [], notices = [] } = status;
  const headings = ['WAVE', 'SITES', 'DONE', 'UPDATING', 'FAILING', 'SILENT', 'WAITING', 'LEFT OUT'];
  const rows = waves.map((w, index) => [
    index + 1,
    w.total,
    w.done,
    w.updating,
    w.failing,
    w.silent,
    w.waiting,
    w.leftOut,
  ]);
  const sites = notices.map(({ site, state, message }) => [
    site,
    state.replace('leftOut', 'left out'),
    message,
  ]);
  return [
    `pxerollout/${name}${revision ? `, revision ${revision}` : ''}: ${phase}: ${message}`,
    ...(rows.length ? [table([headings, ...rows])] : []),
    ...(sites.length ? [table([['SITE', 'STATE', 'MESSAGE'], ...sites])] : []),
  ].join('\n\n');
}
