/** The process of "hub run": the controller, and its port for health and metrics. */
import { createServer } from 'node:http';
import type { ListenOptions } from 'node:net';
import { Gauge, Registry } from 'prom-client';
import { serveUntilAborted } from '../../daemon/admin/port.ts';
import { collectProcessMetrics } from '../../daemon/admin/process-metrics.ts';
import { createLog } from '../../daemon/log.ts';
import { createSupervisor, type PartHealth } from '../../daemon/supervisor.ts';
import { type HubController, hubController } from '../../hub/controller.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { systemClock } from '../../lib/clock.ts';
import type { Service } from '../../lib/service.ts';

export async function runHub(kubeconfig: string, listen: ListenOptions | undefined): Promise<void> {
  // A hub that is away is waited for. A file that is wrong is not.
  await loadKubeconfig(kubeconfig);
  const log = createLog('info');
  const stopping = new AbortController();
  for (const name of ['SIGTERM', 'SIGINT']) process.once(name, () => stopping.abort());
  const supervisor = createSupervisor(log, stopping.signal);
  const controller = hubController(kubeconfig, systemClock, log);
  const health = (): PartHealth | undefined => supervisor.parts().find(({ name }) => name === 'hub');
  if (listen) await supervisor.start('port', hubPort(listen, health, createMetrics(controller)));
  await supervisor.start('hub', controller.run);
  await supervisor.stopped();
}

function hubPort(listen: ListenOptions, health: () => PartHealth | undefined, metrics: Registry): Service {
  async function reply(path: string | undefined): Promise<[status: number, body: string]> {
    if (path === '/metrics') return [200, await metrics.metrics()];
    if (path !== '/healthz' && path !== '/readyz') return [404, 'not found\n'];
    return path === '/healthz' || health()?.ready
      ? [200, 'ok\n']
      : [503, `${health()?.error ?? 'starting'}\n`];
  }
  return (signal, ready) => {
    const server = createServer(({ url }, response) => {
      void reply(url?.split('?')[0]).then(([status, body]) =>
        response.writeHead(status, { 'content-type': metrics.contentType }).end(body),
      );
    });
    return serveUntilAborted(server.setTimeout(30_000), listen, signal, ready);
  };
}

function createMetrics(controller: HubController): Registry {
  const registry = new Registry();
  collectProcessMetrics(registry);

  function gauge(name: string, help: string, labelNames: string[], count: (series: Gauge) => void): void {
    new Gauge({
      ...{ name: `pxelet_hub_${name}`, help, labelNames, registers: [registry] },
      collect() {
        this.reset();
        count(this);
      },
    });
  }
  gauge('active', '1 while this process acts.', [], (series) => series.set(controller.reports() ? 1 : 0));
  gauge('sites', 'Sites that have ever connected.', ['state'], (series) => {
    const reports = controller.reports();
    for (const site of reports?.agents.keys() ?? [])
      series.labels(reports?.isConnected(site) ? 'connected' : 'silent').inc();
  });
  gauge('machines', 'Machines and waiting boxes at all sites.', ['state'], (series) => {
    for (const { pxe, failure } of controller.reports()?.machines.values() ?? [])
      series.labels(!pxe ? 'waiting' : failure ? 'unhealthy' : 'ok').inc();
  });
  return registry;
}
