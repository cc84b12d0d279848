/** The process of "hub run": its log, its signals, and the restarts of its parts. */
import { createLog } from '../../daemon/log.ts';
import { createSupervisor, type PartHealth } from '../../daemon/supervisor.ts';
import { hubController } from '../../hub/controller.ts';
import { createServer, hubServer, type PortOptions } from '../../hub/server.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { systemClock } from '../../lib/clock.ts';
import { messageOf } from '../../lib/errors.ts';

export async function runHub(options: PortOptions): Promise<void> {
  const { kubeconfig, tls } = options;
  // A bad kubeconfig or certificate ends the command at once. An unreachable hub is retried.
  await loadKubeconfig(kubeconfig);
  await createServer(tls).catch((error: unknown) => {
    throw new Error(`cannot use --tls-cert and --tls-key: ${messageOf(error)}`);
  });
  const log = createLog('info');
  const stopping = new AbortController();
  for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stopping.abort());
  const supervisor = createSupervisor(log, stopping.signal);
  const controller = hubController(kubeconfig, systemClock, log);
  const health = (): PartHealth | undefined => supervisor.parts().find(({ name }) => name === 'hub');
  await supervisor.start('port', hubServer(options, controller, health, log));
  await supervisor.start('hub', controller.run);
  await supervisor.stopped();
}
