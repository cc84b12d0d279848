import { messageOf } from '../../lib/errors.ts';
import { type Finding, skipped, type Subject } from './check.ts';
import { checkDhcp } from './dhcp.ts';
import { checkAgent, checkClock, checkConfig, checkDisk, checkStore } from './host.ts';
import { checkK3s } from './k3s.ts';
import type { CheckName } from './names.ts';
import { checkInterfaces, checkPorts } from './network.ts';
import { checkCluster, checkHub } from './peers.ts';
import { checkPower } from './power.ts';
import { checkKernels, checkLoaders, checkMachines, checkPxes, checkReservations } from './pxes.ts';

export type Report = (Finding & { check: CheckName })[];

const CHECKS: Record<CheckName, (subject: Subject) => Finding[] | Promise<Finding[]>> = {
  config: checkConfig,
  agent: checkAgent,
  interfaces: checkInterfaces,
  ports: checkPorts,
  dhcp: checkDhcp,
  pxes: checkPxes,
  machines: checkMachines,
  reservations: checkReservations,
  loaders: checkLoaders,
  kernels: checkKernels,
  k3s: checkK3s,
  power: checkPower,
  disk: checkDisk,
  store: checkStore,
  clock: checkClock,
  cluster: checkCluster,
  hub: checkHub,
};

/** Changes nothing. A check that cannot run says so, and holds up no other. */
export async function examine(subject: Subject, checks: readonly CheckName[]): Promise<Report> {
  const run = async (check: CheckName): Promise<Report> => {
    try {
      return (await CHECKS[check](subject)).map((finding) => ({ check, ...finding }));
    } catch (error) {
      const finding = skipped(
        `cannot be checked: ${messageOf(error)}`,
        'fix the other faults, and run this as root',
      );
      return [{ check, ...finding }];
    }
  };
  return (await Promise.all(checks.map(run))).flat();
}
