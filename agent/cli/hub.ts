import type { Command } from 'commander';
import { hubEnrollCommand } from './hub-enroll.ts';
import { hubRevokeCommand } from './hub-revoke.ts';
import { hubRunCommand } from './hub-run.ts';
import { hubStatusCommand } from './hub-status.ts';
import { examples } from './shared/options.ts';

export function hubCommand(parent: Command): void {
  const hub = parent
    .command('hub')
    .description('enrol sites at a hub, and see the fleet')
    .addHelpText('after', examples('pxelet hub enroll store-0042 > hub.kubeconfig', 'pxelet hub status'));
  for (const addTo of [hubRunCommand, hubEnrollCommand, hubRevokeCommand, hubStatusCommand]) addTo(hub);
}
