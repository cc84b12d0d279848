/** The port of "hub run": health, metrics and the fleet page. */
import { readFile } from 'node:fs/promises';
import http, { type IncomingMessage, type RequestListener } from 'node:http';
import https from 'node:https';
import { Gauge, Registry } from 'prom-client';
import { SYSTEM_ROLES } from '../api/fleet.ts';
import { connect } from '../kube/client.ts';
import { serveUntilAborted } from '../lib/http-server.ts';
import type { Log } from '../lib/log.ts';
import { collectProcessMetrics } from '../lib/process-metrics.ts';
import type { Service } from '../lib/service.ts';
import { type Reply, send, targetOf, text } from '../web/http.ts';
import type { HubController } from './controller.ts';
import { fleetPage } from './page/routes.ts';
import { createDoor, type DoorOptions } from './page/sign-in.ts';
import { systemsOf } from './systems.ts';

const MAX_CONNECTIONS = 1024;

export interface PortOptions extends DoorOptions {
  kubeconfig: string;
  /** The paths of PEM files. */
  tls?: { cert: string; key: string };
}

/** Throws if the files cannot be read, or the key does not match the certificate. */
export async function createServer(
  tls: PortOptions['tls'],
  listener?: RequestListener,
): Promise<http.Server> {
  if (!tls) return http.createServer(listener);
  return https.createServer({ cert: await readFile(tls.cert), key: await readFile(tls.key) }, listener);
}

/** `health` is that of the controller's connection. */
export function hubServer(
  options: PortOptions,
  controller: HubController,
  health: () => { ready: boolean; error?: string } | undefined,
  log: Log,
): Service {
  const metrics = createMetrics(controller);
  const whyNotReady = (): string => health()?.error ?? 'starting';

  return async (signal, ready) => {
    // A client of its own, so that many readers cannot delay the renewal of the controller's Lease.
    const client = await connect(options.kubeconfig, signal);
    const page = fleetPage({
      client,
      door: createDoor(client, options),
      fleet: () => controller.fleet(),
      whyNotReady,
      log,
    });
    async function reply(request: IncomingMessage): Promise<Reply> {
      const { path } = targetOf(request);
      if (path === '/metrics') return { type: 'text/plain; version=0.0.4', body: await metrics.metrics() };
      if (path === '/healthz') return text(200, 'ok');
      if (path === '/readyz') return health()?.ready ? text(200, 'ok') : text(503, whyNotReady());
      return page(request);
    }
    const server = await createServer(
      options.tls,
      (request, response) => void send(response, reply(request)),
    );
    server.maxConnections = MAX_CONNECTIONS;
    return serveUntilAborted(server.setTimeout(30_000), options.listen, signal, ready);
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
  gauge('machines_up_to_date', 'Machines, by their condition UpToDate.', ['status'], (series) => {
    for (const { upToDate } of controller.reports()?.machines.values() ?? [])
      if (upToDate) series.labels(upToDate.status.toLowerCase()).inc();
  });
  gauge('machines_by_system', 'Machines, by the most widespread systems.', ['role', 'system'], (series) => {
    for (const system of systemsOf(controller.reports()?.machines.values() ?? []).systems)
      for (const role of SYSTEM_ROLES) series.labels(role, system.id).set(system[role]);
  });
  return registry;
}
