import { UNREPORTED } from '../../../api/hardware.ts';
import { LIMITS } from '../../../api/limits.ts';
import type { Machine } from '../../../api/pxe.ts';
import type { Mac } from '../../../lib/mac.ts';
import type { MachineFacts } from './facts.ts';
import { grubImageConfig } from './grub.ts';
import { type Image, ipxeImageScript } from './ipxe.ts';
import { joinUrl, K3S_INSTALL_SCRIPT, k3sFiles, k3sInstallScript } from './k3s.ts';
import { renderKernelArgs } from './kernel-args.ts';
import { GRUB_CONFIG, IPXE_SCRIPT, machinePath } from './paths.ts';
import { imageFiles, imageId, namedAssetField, type Plan, PlanError } from '../../../api/plan.ts';
import { type Render, renderK3sServer, renderTemplate, stepLimit } from './template.ts';

/** A machine under a plan: all that its scripts and files are rendered from. */
export interface Subject {
  plan: Plan;
  machine: Machine;
  facts: MachineFacts;
}

const rootUrl = ({ machine, facts }: Subject): string =>
  `http://${facts.network.host}/${machinePath(machine.name, facts.token)}`;

/** `mac` is the NIC that boots, which only the request for a loader's script tells. */
function scopeOf(subject: Subject, mac?: Mac): object {
  const { plan, machine, facts } = subject;
  const { host, ...network } = facts.network;
  const root = rootUrl(subject);
  const assetUrl = (key: string): string => {
    const asset = plan.assets[namedAssetField(key)];
    return `${root}/assets/${key}/${asset && !asset.folder ? encodeURIComponent(asset.name) : ''}`;
  };
  const vars = { ...plan.spec.vars, ...machine.vars };
  return {
    machine: {
      name: machine.name,
      mac,
      macs: machine.macs,
      address: machine.address,
      hardware: facts.hardware ?? UNREPORTED,
    },
    site: plan.site,
    network,
    vars,
    secrets: plan.secrets,
    k3s: plan.spec.k3s && { server: joinUrl(plan, machine, facts.join), token: facts.joinToken },
    urls: {
      host,
      base: `${root}/files/`,
      done: `${root}/done`,
      failed: `${root}/failed`,
      k3sInstall: plan.spec.k3s?.binary && `${root}/k3s/${K3S_INSTALL_SCRIPT}`,
      assets: Object.fromEntries(Object.keys(plan.spec.assets).map((key) => [key, assetUrl(key)])),
    },
  };
}

export function rendererOf(subject: Subject): Render {
  const [scope, checkSteps] = [scopeOf(subject), stepLimit(subject.plan)];
  return (path, source) => (checkSteps(path), renderTemplate(subject.plan, path, source, scope));
}

/** The scripts that make each loader boot `spec.boot`, by file name. */
export function renderScripts(subject: Subject, mac = subject.machine.macs[0]): Record<string, string> {
  const { plan, machine, facts } = subject;
  if (!plan.spec.boot) return {};
  const image: Image = {
    host: facts.network.host,
    folder: `${machinePath(machine.name, facts.token)}/boot/${imageId(plan.assets)}`,
    initrds: imageFiles(plan.spec)
      .slice(1)
      .map(({ name }) => name),
    args: renderKernelArgs(plan, scopeOf(subject, mac)),
  };
  const { arch, grub } = plan.spec.boot;
  return {
    [IPXE_SCRIPT]: ipxeImageScript(image, arch, machine.localBoot),
    ...(grub && { [GRUB_CONFIG]: grubImageConfig(image, arch, machine.localBoot) }),
  };
}

/** One of `spec.files`, if the plan has it. */
export function renderFile(subject: Subject, name: string): string | undefined {
  const { files } = subject.plan.spec;
  const source = Object.hasOwn(files, name) ? files[name] : undefined;
  return source && renderTemplate(subject.plan, ['spec', 'files', name], source, scopeOf(subject));
}

export function renderK3sInstall(subject: Subject): string {
  const files = k3sFiles(subject.plan, subject.machine, subject.facts, rendererOf(subject));
  return k3sInstallScript(files, `${rootUrl(subject)}/k3s/`);
}

/** A machine's scripts and files together. */
export function renderMachine(subject: Subject): Record<string, string> {
  return forMachine(subject.machine, () => {
    const checkSteps = stepLimit(subject.plan);
    renderK3sServer(subject.plan, { ...subject.plan.spec.vars, ...subject.machine.vars });
    const rendered = renderScripts(subject);
    let bytes = 0;
    for (const name of Object.keys(subject.plan.spec.files)) {
      checkSteps(['spec', 'files', name]);
      bytes += Buffer.byteLength((rendered[name] = renderFile(subject, name) ?? ''));
      if (bytes <= LIMITS.renderedBytes) continue;
      const message = `the files render to more than the limit of ${LIMITS.renderedBytes} bytes: make this one an asset`;
      throw new PlanError({ path: ['spec', 'files', name], message });
    }
    return rendered;
  });
}

/** A failure names the machine, since its own vars may be the cause. */
export function forMachine<T>({ name }: Machine, render: () => T): T {
  try {
    return render();
  } catch (error) {
    if (!(error instanceof PlanError)) throw error;
    throw new PlanError({
      ...error.problem,
      message: `${error.problem.message} (for machine ${name})`,
    });
  }
}
