import type { Command } from 'commander';
import { systemClock } from '../lib/clock.ts';
import { type HubOptions, kubeconfigOption, kubeconfigPath } from './hub-shared.ts';
import { examples } from './shared/options.ts';

export function hubRunCommand(parent: Command): void {
  parent
    .command('run')
    .description("approve the sites' certificates, and merge their PXEs into PXEFleets")
    .addOption(kubeconfigOption())
    .addHelpText(
      'after',
      examples('pxelet hub run', 'pxelet hub run --kubeconfig /etc/pxelet/hub-run.kubeconfig'),
    )
    .action(async (options: HubOptions) => {
      const { loadKubeconfig } = await import('../kube/kubeconfig.ts');
      const { hubController } = await import('../hub/controller.ts');
      const { createLog } = await import('../daemon/log.ts');
      const { createSupervisor } = await import('../daemon/supervisor.ts');
      const path = kubeconfigPath(options);
      // A hub that is away is waited for. A file that is wrong is not.
      await loadKubeconfig(path);

      const log = createLog('info');
      const stopping = new AbortController();
      for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stopping.abort());
      const supervisor = createSupervisor(log, stopping.signal);
      await supervisor.start('hub', hubController(path, systemClock, log));
      await supervisor.stopped();
    });
}
