// Objects, with their best pictures.

const objectsView = {element: find("#objects"), show() {}, hide() {}, update() {}};
